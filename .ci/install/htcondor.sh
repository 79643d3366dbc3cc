# HTCondor for tests/clusters/htcondor.py. Sourced by .ci/run.
#
# Debian 12 has no HTCondor, and Debian 13's needs a newer C library. So that release's packages
# are unpacked in a directory of their own, and the programs are pointed at the libraries there.

install_htcondor() (
    prefix=/opt/jobd-htcondor
    [[ ! -x $prefix/usr/sbin/condor_master ]] || exit 0
    install_packages debian-archive-keyring patchelf
    umask 022
    work=$(mktemp --directory "$prefix.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    chmod 755 "$work"
    mkdir -p "$work"/{lists/partial,cache/archives/partial,parts,root}

    archive=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' |
        sed -n '\#/debian/$#{p;q}')
    if [[ -z $archive ]]; then
        echo "apt's sources name no archive for Debian 12 that HTCondor could come from" >&2
        exit 1
    fi
    keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    echo "deb [signed-by=$keyring] $archive trixie main" >"$work/sources.list"

    # With an empty status file, apt fetches every dependency and leaves the machine as it is.
    touch "$work/status"
    apt=(apt-get --quiet --yes --no-install-recommends --option Acquire::Retries=3)
    for place in Etc::SourceList=sources.list Etc::SourceParts=parts State::Lists=lists \
        State::status=status State::extended_states=states Cache=cache; do
        apt+=(--option "Dir::${place%=*}=$work/${place#*=}")
    done
    "${apt[@]}" update
    "${apt[@]}" install --download-only condor
    for package in "$work"/cache/archives/{condor_,lib,zlib}*.deb; do
        dpkg-deb --extract "$package" "$work/root"
    done

    # An RPATH, unlike LD_LIBRARY_PATH, does not pass to the jobs.
    loader=$(cd "$work/root" && echo usr/lib/*-linux-gnu/ld-linux*.so.*)
    for program in "$work"/root/usr/{bin,sbin,libexec/condor}/condor_*; do
        if [[ ! -L $program ]] && patchelf --print-interpreter "$program" &>/dev/null; then
            patchelf --set-interpreter "$prefix/$loader" \
                --force-rpath --set-rpath "$prefix/usr/lib:$prefix/${loader%/*}" "$program"
        fi
    done
    mv --no-target-directory "$work/root" "$prefix"
    CONDOR_CONFIG=/dev/null "$prefix/usr/bin/condor_version"
)

install_htcondor
