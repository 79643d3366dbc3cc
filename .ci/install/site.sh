# The site of several hosts in tests/site: its file system, sshd, networks and wrong clocks.
# tcsh is a login shell for tests/places.
install_packages moosefs-master moosefs-chunkserver moosefs-client openssh-server iproute2 libfaketime tcsh
