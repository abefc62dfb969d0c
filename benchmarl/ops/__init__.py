"""The equations, as pure tensor functions. Nothing here waits for the device."""
