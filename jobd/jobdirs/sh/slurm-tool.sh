#!/bin/sh
# Stands for one of Slurm's commands in a job from jobd's sbatch, which knows itself by jobd's id.
# On Slurm it runs the real command with Slurm's id. Elsewhere it does the little that it can.

name=${0##*/}

refuse() {
    printf '%s: error: %s\n' "$name" "$1" >&2
    exit 1
}

run_real() {
    places=$PATH:
    while [ "$places" ]; do
        place=${places%%:*} places=${places#*:}
        case $place in *jobd-slurm-commands | *jobd-slurm-commands/) continue ;; esac
        [ ! -x "$place/$name" ] || exec "$place/$name" "$@"
    done
    refuse "Slurm's own $name is not on PATH"
}

# Sets `word` to $1, which follows $2, with Slurm's id in it. Another id would mean the wrong job.
translate() {
    word=$1 before=${1%%[0-9]*}
    id=${1#"$before"}
    step=${id#"${id%%.*}"}
    case $name:${before:-$2} in
    srun:--jobid | srun:--jobid= | sbcast:-j | sbcast:--job* | sstat:-j | sstat:--job*) ;;
    scontrol:[Jj][Oo][Bb]*= | scontrol:[Ss][Tt][Ee]*=) ;;
    scontrol:* | sstat:*) [ -z "$before" ] || return ;;
    *) return ;;
    esac
    case ${id%%.*} in
    "$JOBD_SLURM_ID" | "$JOBD_SLURM_JOB" | "$task") word=$before$JOBD_SLURM_JOB$step ;;
    '' | *[!][0-9_,*%+:-]*) ;;
    *) refuse "$id is not this job's id, and Slurm does not know jobd's ids" ;;
    esac
}

on_slurm() {
    task=${SLURM_ARRAY_JOB_ID-}_${SLURM_ARRAY_TASK_ID-}
    previous=$name in_command=''
    for word; do
        # A word that is neither an option nor its value belongs to the command that srun runs.
        case $name:$word in
        srun::) in_command='' ;;
        srun:[!-]*) case $previous in -*=* | -?[0-9]* | [!-]*) in_command=yes ;; esac ;;
        esac
        [ "$in_command" ] || translate "$word" "$previous"
        previous=$word
        shift && set -- "$@" "$word"
    done
    export SLURM_JOB_ID="$JOBD_SLURM_JOB" SLURM_JOBID="$JOBD_SLURM_JOB" SLURM_CONF="$JOBD_SLURM_CONF"
    [ "$SLURM_CONF" ] || unset SLURM_CONF
    run_real "$@"
}

# A step of one task is only a command. Options that size or place it mean nothing here.
run_one_task() {
    tasks=${SLURM_NTASKS:-${SLURM_JOB_NUM_NODES:-1}}
    while :; do
        case ${1-} in
        --) shift && break ;;
        -[luvKQ] | -K[01] | --label | --unbuffered | --exact | --exclusive | --overlap | --quiet | \
            --verbose | --kill-on-bad-exit* | --export=ALL) shift && continue ;;
        --*=*) option=${1%%=*} value=${1#*=} ;;
        --?* | -?) option=$1 value=${2-} && { [ $# -lt 2 ] || shift; } ;;
        -??*) value=${1#-?} && option=${1%"$value"} ;;
        *) break ;;
        esac
        shift
        case $option in
        -n | --ntasks) tasks=$value ;;
        -N | --nodes | --ntasks-per-node) [ "$value" = 1 ] || refuse "only Slurm can do $option $value" ;;
        -[cGJmW] | --cpus-per-task | --cpu[-_]bind | --mem | --mem-per-cpu | --mpi | --gres | \
            --gpus* | --job-name | --distribution | --hint | --wait) ;;
        *) refuse "only Slurm can do $option" ;;
        esac
    done
    [ "$tasks" = 1 ] || refuse "only Slurm can start $tasks tasks; try mpirun"
    [ $# -gt 0 ] || refuse "no command was given"
    exec "$@"
}

# Another kind of job may have inherited this PATH.
[ "${JOBD_SLURM_ID-}" ] || run_real "$@"
case $name in sbatch | squeue | scancel | sacct)
    refuse "jobd's look-alike is not on this node, and Slurm does not know jobd's ids" ;;
esac
[ -z "${JOBD_SLURM_JOB-}" ] || on_slurm "$@"
case "$name $*" in
"srun "*) run_one_task "$@" ;;
"scontrol show hostname"*) [ "${SLURM_JOB_NODELIST-}" ] && echo "$SLURM_JOB_NODELIST" ;;
*) refuse "this job runs through jobd, where there is no Slurm" ;;
esac
