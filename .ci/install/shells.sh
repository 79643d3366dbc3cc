# The shells that `jobd completion` is for, and the readers of `jobd manual`.

install_packages zsh fish groff-base man-db
