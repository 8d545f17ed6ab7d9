"""What the compiled back ends share: rewriting a program, and printing it as C."""
