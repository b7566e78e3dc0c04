"""The program swarmflow-data: reads records, tokenizes and downloads, with the reference libraries."""
