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
    [ -z "$makes_folders" ] || [ -d "${2%/*}/" ] || mkdir -p -- "${2%/*}" 2>/dev/null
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
        eval "theirs=\$$2"
        case $baseline in
        *"$newline$2=$theirs$newline"*) ;;
        *"$newline$2="*)
            # What it has added to a list such as PATH is added to the submitter's.
            old=${baseline#*"$newline$2="} && old=${old%%"$newline"*}
            case $theirs in
            *":$old") value=${theirs%"$old"}$3 ;;
            "$old:"*) value=$3${theirs#"$old"} ;;
            *":$old:"*) value=${theirs%%":$old:"*}:$3:${theirs#*":$old:"} ;;
            *) value=$theirs ;;
            esac
            ;;
        *) value=$theirs ;;
        esac
        ;;
    esac
    eval "$1=\$value"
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
