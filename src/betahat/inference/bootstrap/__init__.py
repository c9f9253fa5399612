"""The restricted wild bootstrap, which reads the rows once however many draws it makes."""
