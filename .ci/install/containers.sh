# Apptainer, which Debian 12 lacks, for tests/containers.
if [[ ! -x /opt/jobd-apptainer/bin/apptainer ]]; then
    if command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix /opt/jobd-apptainer --override-channels \
            --channel conda-forge apptainer
    else
        echo "WARNING: there is no micromamba to install Apptainer with." >&2
    fi
fi
