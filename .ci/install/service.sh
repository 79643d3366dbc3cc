# A real systemd for the units, and a real Prometheus for the alerts and the dashboard.
install_packages systemd prometheus
