# A stand-in for a network mount, and a file system that lacks hard links and named pipes.
install_packages bindfs sshfs openssh-sftp-server
