# A stand-in for a network mount.
install_packages bindfs
