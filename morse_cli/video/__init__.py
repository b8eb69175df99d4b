"""Reading and writing pictures and sound. No other package imports PyAV."""
