"""Images in folders, zips and tables: their labels and parts are found, and they are decoded into arrays."""
