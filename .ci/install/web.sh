# A real browser for the status page.
install_packages chromium
