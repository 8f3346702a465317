//! What is taken for a secret without being declared as one.

use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

/// No key of a known shape is shorter.
const SHORTEST_SHAPE: usize = 20;
/// From this length on, letters alone are more likely a generated password than a word.
const SHORTEST_RANDOM: usize = 16;
/// A shorter number is a port, a size or a count.
const SHORTEST_NUMBER: usize = 8;

static KEY_SHAPES: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
    regex::bytes::Regex::new(
        r"(?x-u)
          (?: \b | \\[nrt] ) (?<key>
              AIza[\w-]{35}
            | sk-[\w-]{20,}
            | [sr]k_live_[[:alnum:]]{20,}
            | xai-[[:alnum:]]{40,}
            | gh[pousr]_[[:alnum:]]{36,}
            | github_pat_\w{22,}
            | glpat-[\w-]{20,}
            | npm_[[:alnum:]]{36}
            | reeval_(?:key|lease)_[[:alnum:]]{40}
            | (?:AKIA|ASIA)[0-9A-Z]{16}\b
            | xox[abeprs]-[[:alnum:]-]{15,}
            | eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}
          )
        | -----BEGIN[\ A-Z]*PRIVATE\ KEY[\ A-Z]*----- (?: -? [[:alnum:]\s+/=:,\\] ){16,}
          (?: -----END[\ A-Z]*----- )?",
    )
    .expect("the pattern is fixed")
});

/// Whether a variable, header or parameter of this name is likely to hold a credential.
pub fn is_secret_name(name: &str) -> bool {
    const ANYWHERE: [&str; 7] =
        ["KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL"];
    const AT_THE_END: [&str; 6] = ["_PASS", "_PWD", "_PAT", "_AUTH", "_WEBHOOK", "_WEBHOOK_URL"];
    let name = format!("_{}", name.to_ascii_uppercase());
    ANYWHERE.iter().any(|word| name.contains(word))
        || AT_THE_END.iter().any(|end| name.ends_with(end))
}

/// Whether the text holds something shaped like a well-known provider's key.
pub fn looks_like_key(text: &str) -> bool {
    shaped_like_keys(text.as_bytes()).next().is_some()
}

pub(super) fn shaped_like_keys(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    (text.len() >= SHORTEST_SHAPE)
        .then(|| KEY_SHAPES.captures_iter(text))
        .into_iter()
        .flatten()
        .filter_map(|found| found.name("key").or_else(|| found.get(0)))
        // `sk-loading-spinner-wrapper` is a name, not a key.
        .filter(|key| key.as_bytes().iter().any(|b| b.is_ascii_digit() || b.is_ascii_uppercase()))
        .map(|key| key.range())
}

/// `postgres`, `Password` or `CHANGEME`: letters that are cased and can be spoken as a word's are.
pub fn is_ordinary_word(text: &str) -> bool {
    let is_consonant = |c: char| c.is_ascii() && !"aeiouy".contains(c.to_ascii_lowercase());
    text.chars().count() < SHORTEST_RANDOM
        && text.chars().all(char::is_alphabetic)
        && (!text.chars().skip(1).any(char::is_uppercase) || !text.chars().any(char::is_lowercase))
        && text.split(|c| !is_consonant(c)).all(|consonants| consonants.len() < 5)
}

/// A few words and the marks between them, as in `-provider-`.
pub(super) fn is_ordinary_text(text: &str) -> bool {
    text.chars().count() < SHORTEST_RANDOM
        && text.split(|c: char| " \t\n-_./:".contains(c)).all(is_ordinary_word)
}

/// `postgres`, `4096`, `/home/a/key` or `http://localhost:8080`: masking these garbles the output.
pub(super) fn is_setting(value: &str) -> bool {
    let path = Path::new(value);
    is_ordinary_word(value)
        || (value.len() < SHORTEST_NUMBER && value.bytes().all(|byte| byte.is_ascii_digit()))
        || (path.is_absolute() && path.exists())
        || private_parts(value).iter().all(|part| matches!(*part, "" | "/"))
}

/// All but the scheme and host of each URL: `localhost` in a connection string is no secret, and
/// masking it would take hosts out of the egress record.
pub(super) fn private_parts(value: &str) -> Vec<&str> {
    static ORIGIN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[a-z][a-z0-9+]*://(?:(?<login>[!-.0-~]*)@)?[A-Za-z0-9.:-]+")
            .expect("the pattern is fixed")
    });
    if !value.contains("://") {
        return vec![value];
    }
    let logins = ORIGIN.captures_iter(value).filter_map(|origin| origin.name("login"));
    ORIGIN.split(value).chain(logins.map(|login| login.as_str())).collect()
}

/// A password in a URL or a connection string, with the text around it that shows it to be one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Password {
    pub before: String,
    pub text: String,
    pub after: &'static str,
}

/// No URL parser is used: it would refuse `jdbc:` and lists of hosts, and rewrite the password.
pub(super) fn passwords_in(value: &str) -> Vec<Password> {
    static LOGIN: LazyLock<Regex> = LazyLock::new(|| {
        // People leave a `/` unescaped, but digits before it are a port.
        Regex::new(r"://([^:/@\[\s]*:)([^/\s]+|[^/\s]*[^\d/\s][^@\s]*)@|://()([^:/@\s]{16,})@")
            .expect("the pattern is fixed")
    });
    static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:^|[?&;\s])((?i-u)[\w.]*(?:key|token|secret|password|pwd)=)([^&;?\s]+)")
            .expect("the pattern is fixed")
    });
    // Every variable of the host comes here, and few need the patterns to be compiled.
    let logins = (value.contains('@') && value.contains("://")).then(|| LOGIN.captures_iter(value));
    let logins = logins.into_iter().flatten().map(|found| (found.extract::<2>().1, "@"));
    let parameters = (value.contains('=').then(|| PARAMETER.captures_iter(value)).into_iter())
        .flatten()
        .map(|found| (found.extract::<2>().1, ""));
    let found = logins.chain(parameters);
    found
        .map(|([before, text], after)| Password { before: before.into(), text: text.into(), after })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn tells_words_from_passwords() {
        for word in ["postgres", "Password", "CHANGEME", "rabbitmq", "minioadmin", "contraseña"] {
            assert!(is_ordinary_word(word), "{word}");
        }
        for password in ["postgres1", "MyPassword", "xkqzjvbw", "pass-word", "abodabodabodabod"] {
            assert!(!is_ordinary_word(password), "{password}");
        }
    }

    #[test]
    fn knows_a_secret_by_its_name() {
        let names = ["PGPASSWORD", "DB_PASS", "MYSQL_PWD", "GPG_PASSPHRASE", "BYPASS", "OLDPWD"];
        assert_eq!(names.map(is_secret_name), [true, true, true, true, false, false]);
        let names = ["GH_PAT", "BASIC_AUTH", "SLACK_WEBHOOK_URL", "COMPAT", "SSH_AUTH_SOCK"];
        assert_eq!(names.map(is_secret_name), [true, true, true, false, false]);
    }

    #[test]
    fn finds_the_passwords_of_urls_and_connection_strings() {
        let table: [(&str, &[&str]); 13] = [
            ("postgres://app:s3cret@db:5432/shop", &["s3cret"]),
            ("redis://:s3cret@cache", &["s3cret"]),
            ("mysql://app:p@ss:w#rd@db/shop", &["p@ss:w#rd"]),
            ("amqp://app:ab/cd+ef@queue/", &["ab/cd+ef"]),
            ("mongodb://a:one@h1,h2/db nats://b:two@h3", &["one", "two"]),
            ("https://0123456789abcdef@errors.test/1", &["0123456789abcdef"]),
            ("jdbc:postgresql://db/shop?user=app&password=s3cret&ssl=true", &["s3cret"]),
            ("Server=db;User Id=sa;Pwd=s3cret;", &["s3cret"]),
            ("host=db password=s3cret dbname=shop", &["s3cret"]),
            ("ssh -o StrictHostKeyChecking=accept-new", &[]),
            ("ssh://git@forge.test:22/a.git", &[]),
            ("http://localhost:3000/users?email=a@b.test", &[]),
            ("http://[::1]:80/@scope", &[]),
        ];
        for (value, expected) in table {
            let found: Vec<_> = passwords_in(value).into_iter().map(|it| it.text).collect();
            assert_eq!(found, expected, "{value}");
        }
    }

    proptest! {
        #[test]
        fn finds_whatever_password_a_url_is_given(user in "[a-z]{0,6}", password in "\\PC{1,20}") {
            let mut url = url::Url::parse("postgres://db.test:5432/shop?ssl=1").unwrap();
            url.set_username(&user).and(url.set_password(Some(&password))).unwrap();
            prop_assert_eq!(Some(&*passwords_in(url.as_str())[0].text), url.password());
        }
    }
}
