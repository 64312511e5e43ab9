"""The C++ filters. The build puts the module `filters` here."""
