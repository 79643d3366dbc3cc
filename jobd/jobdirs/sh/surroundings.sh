# The command's files, directory, variables and limits.

refuse() {
    status=$1 error=$2
    # `jobd run` passes this file to a terminal, so what could act on one is taken out.
    controls=$(printf '[\001-\011\013-\037\177]|\302[\200-\237]')
    { printf 'jobd: %s' "$error" | tr '\n' '?' && echo; } | LC_ALL=C sed -E "s/$controls/?/g" 2>/dev/null >&4
    return 1
}

is_folder() {
    [ -d "$1" ] || [ "$1" != "${1%/}" ]
}

# Opens the file $2 for appending, as descriptor $1.
open_output() {
    case $2 in "$home"/*) ;; *) umask "$job_umask" ;; esac
    # Making the job's own directory would hide that this node does not see the real one.
    [ -z "$makes_folders" ] || [ -d "${2%/*}/" ] || [ ! -d "$cwd" ] || mkdir -p -- "${2%/*}" 2>/dev/null
    # A host that remembers the name as missing can fail to open it, until it has listed the folder.
    [ -e "$2" ] || { true >>"$2"; } 2>/dev/null || : "${2%/*}"/*
    { [ -z "$truncate" ] || true >"$2"; } 2>/dev/null && eval "command exec $1>>\"\$2\"" || {
        why=$({ true >>"$2"; } 2>&1)
        refuse 126 "cannot open the output file $2: ${why##*: }"
    }
    umask 077
    [ -z "$error" ]
}

open_outputs() {
    open_output 4 "$stderr" && open_output 3 "$stdout" || return
    [ -z "$truncates" ] || true >"$dir/.OPENED" || true # Without it, the output is merely late.
}

find_input() {
    [ -r "$stdin" ] && [ ! -d "$stdin" ] || refuse 126 "cannot read the input file $stdin"
}

enter_cwd() {
    cd -P "$cwd" 2>/dev/null && return
    [ -e "$cwd" ] || refuse 127 "the directory $cwd does not exist" || return
    refuse 126 "cannot enter the directory $cwd"
}

# Looks as env will, since afterwards env's 127 could not be told from the program's own.
find_program() {
    case $program in */*) places=: ;; *) places=$search_path: ;; esac
    seen=''
    while [ "$places" ]; do
        place=${places%%:*} places=${places#*:}
        file=${place:+$place/}$program
        [ -f "$file" ] && [ -x "$file" ] && return
        [ ! -e "$file" ] || seen=$file
    done
    [ "$seen" ] || refuse 127 "the program $program was not found" || return
    refuse 126 "the program $seen is not executable"
}

# Sets the variable $1 to $3, the submitter's value of $2, unless a site's prolog has set $2.
inherit() {
    value=$3
    case $present in *"$newline$2="*)
        eval "theirs=\${$2-} is_set=\${$2+yes}" # The match may lie inside another's value.
        case $baseline in
        *"$newline$2=$theirs$newline"*) ;;
        *) [ -z "$is_set" ] || heed_prolog "$2" "$3" ;;
        esac
        ;;
    esac
    eval "$1=\$value"
}

# Sets `value` to `theirs`. What that adds to a list such as PATH is added to $2, the submitter's.
heed_prolog() {
    value=$theirs old=''
    case $baseline in *"$newline$1="*) old=${baseline#*"$newline$1="} ;; esac
    old=${old%%"$newline"*}
    case $theirs in
    *":$old") value=${theirs%"$old"}$2 ;;
    "$old:"*) value=$2${theirs#"$old"} ;;
    *":$old:"*) [ -z "$old" ] || value=${theirs%%":$old:"*}:$2:${theirs#*":$old:"} ;;
    *)
        # `module load` leaves no colon where it has added to an empty list.
        [ "$old" ] || case $1 in
        *LIBRARY_PATH | *_INCLUDE_PATH | CPATH | LD_RUN_PATH | PKG_CONFIG_PATH | CMAKE_PREFIX_PATH | \
            PYTHONPATH | PERL5LIB | CLASSPATH | R_LIBS | MODULEPATH | MANPATH | INFOPATH)
            value=$theirs${2:+:$2}
            ;;
        esac
        ;;
    esac
}

# Each of `limits` is OPTION:VALUE. One that is above the hard limit is raised as far as that.
set_limits() {
    [ -z "${BASH_VERSION-}" ] || set -o posix # Or its blocks would be twice as large.
    for limit in $limits; do
        option=-${limit%:*}
        [ "$option" != -u ] || ulimit -u >/dev/null || option=-p # As dash calls it.
        ulimit -S "$option" "${limit#*:}" || ulimit -S "$option" "$(ulimit -H "$option")"
    done
} 2>/dev/null
