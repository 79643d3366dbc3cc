# The claim and the exit marker.

# Prints a marker from KEY=VALUE arguments. Empty values are left out.
marker() {
    text='jobd-marker 1'
    for rest; do
        [ "${rest#*=}" ] || continue
        text=$text$newline
        while [ "${rest#*"$newline"}" != "$rest" ]; do
            text="$text${rest%%"$newline"*}$newline "
            rest=${rest#*"$newline"}
        done
        text=$text$rest
    done
    at=$(date +%s.%N) # Not every date knows %N.
    printf '%s\nat=%s\nend\n' "$text" "${at%.*[!0-9]*}"
}

# Succeeds if the marker $1 is there. A host remembers a name that it looked up too early as
# missing, but it lists afresh.
marked() {
    for listed in "$dir"/.[!.]*; do
        [ "$listed" != "$dir/$1" ] || return 0
    done
    return 1
}

# Returns only to the one frame that may run the command.
claim() {
    [ -d "$dir" ] || die "the job directory $dir does not exist"
    ! marked .STARTED || give_way
    # The lock comes first, so whoever sees the claim and a free lock knows that we have left.
    exec 9<>"$dir/.LOCK"
    locked=''
    flock -s 9 2>/dev/null || locked=no
    host=$(uname -n)
    read -r boot_id </proc/sys/kernel/random/boot_id
    read -r unique </proc/sys/kernel/random/uuid
    draft=$dir/.draft.$$.$unique
    [ "${#node_list}" -le 30000 ] || node_list='?' # A longer one could make the claim unreadable.
    # Until it has been emptied, a file that the job named may hold another run's output.
    truncates=''
    for file in "$stdout" "$stderr"; do
        case $file in "$home"/*) ;; *) truncates=$truncate ;; esac
    done
    marker maker=frame "host=$host" "node=$node" "nodes=$node_list" "boot_id=$boot_id" \
        "locked=$locked" "stdout=${expanded:+$stdout}" "stderr=${expanded:+$stderr}" \
        "truncates=$truncates" "run=$run" "prologue_at=${JOBD_PROLOGUE_AT-}" >"$draft" &&
        ln "$draft" "$dir/.STARTED" 2>/dev/null
    # Over NFS, ln can report a failure although it made the link.
    [ "$draft" -ef "$dir/.STARTED" ] && return
    rm -f "$draft"
    marked .STARTED || die "cannot write the claim in $dir"
    give_way
}

give_way() {
    [ "${run:-0}" != 0 ] || exit 0
    # The daemon may be away until the batch system has forgotten that it requeued the job.
    true >>"$dir/.REQUEUED"
    exit 125 # Or jobs that wait there for this one's success would start.
}

# Sets `mounts` to each kind of mount here, from which jobd tells for how long this node caches.
list_mounts() {
    mounts=$newline
    while read -r _ _ kind options _; do
        case $kind in nfs | nfs4) ;; *) options=${options%%,*} ;; esac
        case $mounts in
        *"$newline$kind $options$newline"*) ;;
        *) mounts="$mounts$kind $options$newline" ;;
        esac
    done </proc/self/mounts
    [ "${#mounts}" -le 30000 ] || mounts='' # A longer one could make the marker unreadable.
}

size_of() {
    [ -f "$1" ] && stat -Lc %s -- "$1"
} 2>/dev/null

# Passes on what it has said of the job, and sets `warned` and `cause`.
hear_the_batch_system() {
    # A pipe whose reader has left would hold the frame for good.
    [ -s "$messages" ] && [ "$child" ] && [ -f "$stderr" ] && cat "$messages" >>"$stderr"
    [ "$warned_after" ] && [ "${wall:-0}" -ge "$warned_after" ] && warned=true
    if [ "$cause_command" ] && [ "$stopped$status" != 0 ] && [ -f "${messages:-$stderr}" ]; then
        cause=$(tail -c 1000000 "${messages:-$stderr}" | eval "$cause_command")
    fi
    [ "$stopped$error" ] || case " $rerun_codes " in *" ${status:-none} "*) cause=requeue ;; esac
} 2>/dev/null

write_exit() {
    # Closing sends the output to the file server, and its sizes tell a reader when it has it all.
    exec 3>&- 4>&-
    hear_the_batch_system
    [ ! -f "$attrs" ] || [ -h "$attrs" ] || ln "$attrs" "$dir/.ATTRS" 2>/dev/null
    list_mounts
    code=$status signal=''
    # Scripts answer a warning with 128 plus its number.
    if [ -z "$warned" ] && [ "${status:-0}" -gt 128 ] && [ "$status" -le 192 ]; then
        code='' signal=$((status - 128))
    fi
    marker "code=$code" "signal=$signal" "stopped=$stopped" "received=$received" "error=$error" \
        "cpu_seconds=${cpu:+${cpu}e-2}" "wall_seconds=${wall:+${wall}e-2}" "noticed=$noticed" \
        "stdout_bytes=$(size_of "$stdout")" "stderr_bytes=$(size_of "$stderr")" "mounts=$mounts" \
        "warned=$warned" "cause=$cause" \
        >"$dir/.draft.exit" && mv -f "$dir/.draft.exit" "$dir/.EXITED"
}
