"""The intermediate representation: what is to be computed, with no word of where or how."""
