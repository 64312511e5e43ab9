"""Radio hardware: USRP access, and checks of the host's prerequisites."""
