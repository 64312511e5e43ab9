"""Reading and writing of recordings and data sets, in constant memory."""
