//! The team's provider credentials, sealed with a key that the database does not hold.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use rusqlite::{Connection, OptionalExtension, Row, params};
use secrecy::{ExposeSecret, SecretString};

use super::{Database, Folder};
use base::host::HostPattern;

pub const TABLES: &str = "
CREATE TABLE credentials (
    name TEXT PRIMARY KEY,
    hosts TEXT NOT NULL,
    nonce BLOB NOT NULL,
    sealed BLOB NOT NULL,
    set_at INTEGER NOT NULL
) STRICT;
CREATE TABLE vault (
    id INTEGER PRIMARY KEY CHECK (id = 1),
    key_file TEXT NOT NULL
) STRICT;
";

pub struct Credential {
    pub value: SecretString,
    /// The only ones that it may be sent to.
    pub hosts: Vec<HostPattern>,
}

/// A credential as it is stored.
pub struct Sealed {
    /// The variable that would hold it in a shell.
    pub name: String,
    /// With a space between each two.
    pub hosts: String,
    pub set_at: i64,
    nonce: [u8; NONCE_LEN],
    bytes: Vec<u8>,
}

/// It reads its key at each use, since a command may make or move it while the server runs.
pub struct Vault {
    usual_key_file: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum VaultError {
    #[error("the database failed: {0}")]
    Database(#[from] rusqlite::Error),
    #[error("can't make the vault key {0}: {1}. Give --vault-key a file in a folder of yours.")]
    NotMade(PathBuf, io::Error),
    #[error("can't read the vault key {0}: {1}. {RECOVERY}")]
    Unreadable(PathBuf, io::Error),
    #[error("{0} is no vault key, which is 64 hexadecimal digits. {RECOVERY}")]
    Malformed(PathBuf),
    #[error("the vault key {0} does not open the credential {1}. {RECOVERY}")]
    Wrong(PathBuf, String),
}

const RECOVERY: &str = "Put the key back, or name its file with --vault-key. If it is lost, \
    remove each credential with `reeval server credentials remove`, and set it again.";

impl Vault {
    pub fn of(folder: &Folder) -> Self {
        Self { usual_key_file: folder.vault_key() }
    }

    /// From now on the key is in `file`, which is made if no credential needs an older key.
    pub fn keep_key_in(&self, db: &Database, file: &Path) -> Result<(), VaultError> {
        db.write(|db| {
            Key::for_all(db, file.into())?;
            db.execute("REPLACE INTO vault VALUES (1, ?)", [file.to_string_lossy()])?;
            Ok(())
        })
    }

    /// Fails unless every credential can be opened.
    pub fn check(&self, db: &Database) -> Result<(), VaultError> {
        let opens = |db: &Connection| match all(db)?.is_empty() {
            true => Ok(()),
            false => Key::for_all(db, self.key_file(db)?).map(drop),
        };
        db.read(opens)
    }

    pub fn get(&self, db: &Database, name: &str) -> Result<Option<Credential>, VaultError> {
        db.read(|db| {
            let mut query = db.prepare_cached("SELECT * FROM credentials WHERE name = ?")?;
            let sealed = query.query_row([name], Sealed::of).optional()?;
            sealed.map(|sealed| Key::read(self.key_file(db)?)?.open(&sealed)).transpose()
        })
    }

    /// It replaces any credential of that name.
    pub fn set(
        &self,
        db: &Database,
        name: &str,
        new: &Credential,
        now: i64,
    ) -> Result<(), VaultError> {
        db.write(|db| {
            let key = Key::for_all(db, self.key_file(db)?)?;
            let Sealed { name, hosts, set_at, nonce, bytes } = key.seal(name, new, now);
            let sql = "REPLACE INTO credentials VALUES (?, ?, ?, ?, ?)";
            db.execute(sql, params![name, hosts, nonce, bytes, set_at])?;
            Ok(())
        })
    }

    /// It needs no key.
    pub fn list(&self, db: &Database) -> rusqlite::Result<Vec<Sealed>> {
        db.read(all)
    }

    /// Whether there was one. It needs no key.
    pub fn remove(&self, db: &Database, name: &str) -> rusqlite::Result<bool> {
        db.write(|db| Ok(db.execute("DELETE FROM credentials WHERE name = ?", [name])? > 0))
    }

    fn key_file(&self, db: &Connection) -> rusqlite::Result<PathBuf> {
        let mut query = db.prepare_cached("SELECT key_file FROM vault")?;
        let named: Option<String> = query.query_row([], |row| row.get(0)).optional()?;
        Ok(named.map_or_else(|| self.usual_key_file.clone(), PathBuf::from))
    }
}

fn all(db: &Connection) -> rusqlite::Result<Vec<Sealed>> {
    db.prepare("SELECT * FROM credentials ORDER BY name")?.query_map([], Sealed::of)?.collect()
}

impl Sealed {
    fn of(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            name: row.get("name")?,
            hosts: row.get("hosts")?,
            set_at: row.get("set_at")?,
            nonce: row.get("nonce")?,
            bytes: row.get("sealed")?,
        })
    }
}

/// So that whoever can write the database can neither rename a credential nor redirect it.
fn binding(name: &str, hosts: &str) -> Aad<String> {
    Aad::from(format!("{name}\n{hosts}"))
}

struct Key {
    file: PathBuf,
    cipher: LessSafeKey,
}

impl Key {
    /// The key that opens every stored credential. With none stored, a missing one is made.
    fn for_all(db: &Connection, file: PathBuf) -> Result<Self, VaultError> {
        let stored = all(db)?;
        if stored.is_empty() {
            make_key(&file).map_err(|error| VaultError::NotMade(file.clone(), error))?;
        }
        let key = Self::read(file)?;
        stored.iter().try_for_each(|sealed| key.open(sealed).map(drop))?;
        Ok(key)
    }

    fn read(file: PathBuf) -> Result<Self, VaultError> {
        let text =
            std::fs::read(&file).map_err(|error| VaultError::Unreadable(file.clone(), error))?;
        let digits = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text).trim_ascii();
        let bytes = hex::decode(digits).unwrap_or_default();
        match UnboundKey::new(&CHACHA20_POLY1305, &bytes) {
            Ok(key) => Ok(Self { file, cipher: LessSafeKey::new(key) }),
            Err(_) => Err(VaultError::Malformed(file)),
        }
    }

    fn seal(&self, name: &str, credential: &Credential, set_at: i64) -> Sealed {
        let hosts: Vec<String> = credential.hosts.iter().cloned().map(String::from).collect();
        let (hosts, nonce) = (hosts.join(" "), rand::random());
        let mut bytes = credential.value.expose_secret().as_bytes().to_vec();
        let once = Nonce::assume_unique_for_key(nonce);
        (self.cipher.seal_in_place_append_tag(once, binding(name, &hosts), &mut bytes))
            .expect("a credential is far shorter than the cipher's limit");
        Sealed { name: name.into(), hosts, set_at, nonce, bytes }
    }

    fn open(&self, sealed: &Sealed) -> Result<Credential, VaultError> {
        let Sealed { name, hosts, nonce, bytes, .. } = sealed;
        let (once, mut bytes) = (Nonce::assume_unique_for_key(*nonce), bytes.clone());
        let value = (self.cipher.open_in_place(once, binding(name, hosts), &mut bytes))
            .map_err(|_| VaultError::Wrong(self.file.clone(), name.clone()))?;
        Ok(Credential {
            value: String::from_utf8_lossy(value).into_owned().into(),
            hosts: hosts.split(' ').filter_map(|host| host.parse().ok()).collect(),
        })
    }
}

/// It leaves a file that is there. A new one is on the disk before anything is sealed with it.
fn make_key(path: &Path) -> io::Result<()> {
    if path.try_exists()? {
        return Ok(());
    }
    let folder = path.parent().unwrap_or(path);
    // Only its owner can read a temporary file.
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{}", hex::encode(rand::random::<[u8; 32]>()))?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(path)?;
    #[cfg(unix)]
    std::fs::File::open(folder)?.sync_all()?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::team::testing::Fixture;

    #[test]
    fn a_credential_opens_only_under_its_own_name_and_hosts() {
        for change in ["name = 'B'", "hosts = 'b.test'", "sealed = x'00'", "nonce = zeroblob(12)"] {
            let fixture = Fixture::new();
            let (db, vault) = (&fixture.team.db, &fixture.team.vault);
            let hosts = vec!["a.test".parse().unwrap(), "*.c.test:8443".parse().unwrap()];
            let credential = Credential { value: "hunter2".into(), hosts };
            vault.set(db, "A", &credential, 0).unwrap();
            let opened = vault.get(db, "A").unwrap().unwrap();
            assert_eq!((opened.value.expose_secret(), opened.hosts), ("hunter2", credential.hosts));
            assert!(vault.get(db, "B").unwrap().is_none());

            db.write(|db| db.execute(&format!("UPDATE credentials SET {change}"), [])).unwrap();
            let name = &vault.list(db).unwrap()[0].name;
            assert!(
                vault.get(db, name).err().unwrap().to_string().contains("does not open"),
                "{change}"
            );
        }
    }
}
