package outbox

// Dialect is a kind of database.
type Dialect string

// The dialects.
const (
	PostgreSQL Dialect = "PostgreSQL"
	MariaDB    Dialect = "MariaDB" // 10.6 or later
	SQLite     Dialect = "SQLite"
)

// phrases has, for each dialect, what the words in braces stand for in this
// package's SQL. The other words in braces are tables: see [newStore].
var phrases = map[Dialect]map[string]string{
	PostgreSQL: {
		"serial key": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
		"name":       `TEXT COLLATE "C"`, "key": "BYTEA", "text": "TEXT", "bytes": "BYTEA", "engine": "",
		"insert new": "INSERT", "if new": " ON CONFLICT DO NOTHING",
		"skip locked": " FOR UPDATE SKIP LOCKED",
	},
	MariaDB: {
		"serial key": "BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY",
		// Names are binary, as text would compare equal whatever its case or trailing spaces.
		"name": "VARBINARY(512)", "key": "VARBINARY(255)", "text": "MEDIUMBLOB", "bytes": "LONGBLOB", "engine": " ENGINE=InnoDB",
		"insert new": "INSERT IGNORE", "if new": "",
		"skip locked": " FOR UPDATE SKIP LOCKED",
	},
	SQLite: {
		// Without AUTOINCREMENT a number is used again, and a slow relay could delete the wrong event.
		"serial key": "INTEGER PRIMARY KEY AUTOINCREMENT",
		"name":       "TEXT", "key": "BLOB", "text": "TEXT", "bytes": "BLOB", "engine": "",
		"insert new": "INSERT", "if new": " ON CONFLICT DO NOTHING",
		"skip locked": "",
	},
}
