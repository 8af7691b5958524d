"""What is specific to light-microscopy slides: glomeruli, glomerulosclerosis and IFTA."""
