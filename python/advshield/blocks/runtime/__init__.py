"""Object lifetimes and CPU threads of Python blocks in the GNU Radio runtime."""
