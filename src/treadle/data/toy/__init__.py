"""The bundled digits, in a form for each job."""
