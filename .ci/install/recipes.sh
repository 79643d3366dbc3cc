# MPI, conda and environment modules, for the manual's recipes in tests/manual.
install_packages gcc libc6-dev

# Debian 12's MPICH hangs in MPI_Finalize over TCP, and its modules change every login shell.
if [[ ! -x /opt/jobd-recipes/bin/conda ]]; then
    if command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix /opt/jobd-recipes --override-channels \
            --channel conda-forge conda environment-modules mpich
    else
        echo "WARNING: there is no micromamba to install MPI, conda and modules with." >&2
    fi
fi
