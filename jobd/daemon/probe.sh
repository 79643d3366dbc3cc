# Both ends of `jobd check --probe`: `node` is the job, and `host` runs beside the check.
#
# Each end writes only in its own folder, beside this script, since a host's own writes refresh its
# cache. It keeps making numbered files there and growing one, and times how long the other end's
# changes stay hidden from it. So no clocks are compared.

role=$1 here=${0%/*}

pause() { sleep 0.2 2>/dev/null || sleep 1; }

# Sets `now`, in hundredths of a second, from a clock that nobody can set.
tick() {
    read -r now _ </proc/uptime
    now=$((${now%.*} * 100 + 1${now#*.} - 100))
}

# Waits for the other end to make that file. Unlike a look-up, a listing is not left to the cache.
await() {
    until ls "$theirs" | grep -qx "$1"; do pause; done
}

keep_changing() {
    count=0
    while count=$((count + 1)) && echo >>"$mine/growing" && : >"$mine/$count"; do pause; done
}

# The folder is not listed meanwhile, since that would clear what is being measured.
time_one_change() {
    names=0 sizes=0
    while [ -e "$theirs/$awaited" ]; do awaited=$((awaited + 1)); done
    next=$awaited
    size=$(ls -ln "$theirs/growing")
    tick
    began=$now
    # Only a look that is still stale counts, so that a slow reader is not taken for a cache.
    while [ "$next$size" ]; do
        pause
        tick
        if [ -z "$next" ] || [ -e "$theirs/$next" ]; then next=''; else names=$((now - began)); fi
        if [ "$size" ] && [ "$size" = "$(ls -ln "$theirs/growing")" ]; then
            sizes=$((now - began))
        else
            size=''
        fi
    done
}

made_at() { stat -c %Y "$theirs/$1"; }

measure() {
    await 1
    awaited=2
    for _ in 1 2 3; do
        time_one_change
        # A writer that the file server has held up would be taken for a cache.
        [ $(($(made_at "$awaited") - $(made_at $((awaited - 1))))) -gt 1 ] || break
        ls "$theirs" >/dev/null
    done
    echo "$names $sizes" >"$mine/draft" && mv "$mine/draft" "$mine/lags"
}

# Runs a command on each of the job's nodes, by whatever means its batch system gives to jobs.
everywhere() {
    if [ "${SLURM_JOB_ID-}" ]; then
        srun --nodes="$nodes" --ntasks="$nodes" --ntasks-per-node=1 --chdir=/ "$@"
    elif [ "${PBS_NODEFILE-}" ]; then
        pbsdsh -- "$@"
    elif [ "${LSB_JOBID-}" ]; then
        blaunch "$@"
    elif [ "${PE_HOSTFILE-}" ]; then
        "$@" # The first line is this node, which may have no slot to spare for qrsh.
        tail -n +2 "$PE_HOSTFILE" | while read -r host _; do
            qrsh -inherit -nostdin "$host" "$@"
        done
    else
        echo "jobd knows no way for a job to reach its other nodes there" >&2
    fi
}

case $role in
host)
    mine=$here/host theirs=$here/node
    { await 1 && keep_changing; } &
    measure &
    read -r _ # Until the check closes the pipe, or dies.
    kill -KILL 0
    ;;
node)
    mine=$here/node theirs=$here/host nodes=$2 PATH=${3:+$3:}$PATH
    keep_changing &
    measure
    if [ "$nodes" -gt 1 ]; then
        # The first needs no shared file, and so tells a node without them from one out of reach.
        everywhere "$(command -v uname)" -n >"$mine/reached" 2>"$mine/complaints"
        everywhere /bin/sh "$0" visitor >/dev/null 2>>"$mine/complaints"
    fi
    await go
    kill $!
    ;;
visitor)
    : >"$here/visitors/$(uname -n)"
    ;;
esac
