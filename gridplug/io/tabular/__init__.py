"""CSV, workbook and DataFrame input."""
