"""One fit across the workers of a Dask cluster. Dask is imported only when it is used."""
