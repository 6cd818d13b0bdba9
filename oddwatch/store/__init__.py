"""Tables, migrations and queries: the only place with SQL on oddwatch's own tables."""
