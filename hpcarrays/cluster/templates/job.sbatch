#!/bin/bash
{% for directive in directives %}
#SBATCH {{ directive }}
{% endfor %}

cd {{ folder | quote }} || exit
{% for module in modules %}
module load {{ module | quote }} || exit
{% endfor %}
{% for path in sources %}
source {{ path | quote }} || exit
{% endfor %}
{% for name, value in variables %}
export {{ name }}={{ value | quote }}
{% endfor %}

{{ launcher }} \
    {{ command }}
{% if requeues %}
status=$?

# {{ out_of_time }} says that the run stopped at a checkpoint, because the time limit was near.
if [ "$status" -eq {{ out_of_time }} ] && [ "${SLURM_RESTART_COUNT:-0}" -lt {{ requeues }} ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
{% endif %}
