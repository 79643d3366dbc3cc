"""What PBS and Torque kept from their common ancestor. Only `driver` runs commands."""
