    /* This stencil is too large for registers and shared tiles: each read goes through the cache. */
    for (int z = 0; writes && z < planes; z++, at += plane) {
{% for line in body %}
        {{ line }}
{% endfor %}
{% for field in fields if field.updated %}
        const bool kept_{{ field.name }} = frame_{{ field.name }} || z < free_{{ field.name }} || z >= end_{{ field.name }};
        next_{{ field.name }}[at] = kept_{{ field.name }} ? {{ field.name }}[at] : {{ field.results[0] }};
{% endfor %}
    }
