//! SASL as Kafka speaks it: the mechanisms, and the accounts that settings name.

pub mod scram;

use std::fmt;
use std::str::FromStr;

use regex_lite::Regex;
use scram::Hash;

/// A SASL mechanism.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mechanism {
    Plain,
    Scram(Hash),
}

impl Mechanism {
    pub(crate) const ALL: [Self; 3] =
        [Self::Plain, Self::Scram(Hash::Sha256), Self::Scram(Hash::Sha512)];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(Hash::Sha256) => "SCRAM-SHA-256",
            Self::Scram(Hash::Sha512) => "SCRAM-SHA-512",
        }
    }
}

impl FromStr for Mechanism {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(name));
        found.ok_or("the mechanisms are PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512")
    }
}

/// A user's name and password. `Debug` hides the password.
#[derive(Clone, PartialEq, Eq)]
pub struct Account {
    pub user: String,
    pub password: String,
}

impl fmt::Debug for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "account {:?}", self.user)
    }
}

/// The accounts in a value of `sasl.jaas.config`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Jaas {
    /// From `username` and `password`.
    pub own: Option<Account>,
    /// From each `user_NAME`.
    pub others: Vec<Account>,
}

impl FromStr for Jaas {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const OPTION: &str = r#"([^\s="']+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s;"']+))"#;
        const FORM: &str = r#"expected ScramLoginModule required username="NAME" password="WORD";"#;
        let regex = |pattern: &str| Regex::new(pattern).expect("the pattern is valid");
        let whole = format!(r"^\S*(?:Scram|Plain)LoginModule\s+\w+(?:\s+{OPTION})*\s*;?$");
        if !text.is_empty() && !regex(&whole).is_match(text) {
            return Err(FORM);
        }
        let (mut jaas, mut user, mut password) = (Self::default(), None, None);
        let escape = regex(r"\\(.)");
        for option in regex(OPTION).captures_iter(text) {
            let value = (2..=4).find_map(|group| option.get(group)).map_or("", |it| it.as_str());
            let value = escape.replace_all(value, "$1").into_owned();
            match (&option[1], option[1].strip_prefix("user_")) {
                ("username" | "password", _) | (_, Some(_)) if value.is_empty() => {
                    return Err("a name or a password is empty");
                }
                ("username", _) => user = Some(value),
                ("password", _) => password = Some(value),
                (_, Some(user)) => jaas.others.push(Account { user: user.into(), password: value }),
                ("tokenauth", _) if value.eq_ignore_ascii_case("true") => {
                    return Err("there are no delegation tokens; give a user's name and password");
                }
                // As Java's login modules do, for options such as `serviceName`.
                _ => {}
            }
        }
        if user.is_some() != password.is_some() {
            return Err(FORM);
        }
        jaas.own = user.zip(password).map(|(user, password)| Account { user, password });
        Ok(jaas)
    }
}

#[test]
fn jaas_line_gives_its_accounts_however_they_are_quoted() {
    let account = |user: &str, word: &str| Account { user: user.into(), password: word.into() };
    let line = r#"org.apache.kafka.common.security.plain.PlainLoginModule required
        serviceName="kafka" username=admin password = "a \"b\"; c=d" user_bob='x y';"#;
    let (own, others) = (Some(account("admin", r#"a "b"; c=d"#)), vec![account("bob", "x y")]);
    assert_eq!(line.parse(), Ok(Jaas { own, others }));
    for bad in [
        r#"ScramLoginModule required username="a";"#,
        r#"ScramLoginModule required username="a" password="b"#,
        r#"ScramLoginModule required username="a" password="";"#,
        r#"ScramLoginModule required username="a" password="b" tokenauth=true;"#,
        r#"Krb5LoginModule required useKeyTab=true;"#,
    ] {
        assert!(bad.parse::<Jaas>().is_err(), "{bad}");
    }
}
