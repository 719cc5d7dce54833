//! `flushline configs --entity-type users`. Passwords are salted here, and only the result
//! is sent (KIP-554).

use anyhow::{Context, bail, ensure};
use flushline_client::{ClientError, Connection};
use flushline_wire::sasl::Mechanism;
use flushline_wire::sasl::scram::{self, Hash, ITERATIONS};
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest,
};
use kafka_protocol::protocol::StrBytes;

use super::output::{print, printable};

const FORM: &str = "write SCRAM-SHA-512=[password=WORD], or [iterations=8192,password=WORD]";

pub(super) async fn describe(
    connection: &Connection,
    user: Option<StrBytes>,
) -> anyhow::Result<()> {
    let users = user.map(|name| vec![UserName::default().with_name(name)]);
    let found =
        connection.send(&DescribeUserScramCredentialsRequest::default().with_users(users)).await?;
    ClientError::check(found.error_code, found.error_message.as_ref(), || "to list users".into())?;
    for it in found.results {
        let user = printable(&it.user);
        ClientError::check(it.error_code, it.error_message.as_ref(), || {
            format!("to describe {user}")
        })?;
        let kinds = it.credential_infos.iter().map(|info| {
            let name =
                Hash::from_code(info.mechanism).map_or("UNKNOWN", |it| Mechanism::Scram(it).name());
            format!("{name}=iterations={}", info.iterations)
        });
        let kinds = Vec::from_iter(kinds).join(", ");
        print(&format!("SCRAM credential configs for user-principal '{user}' are {kinds}\n"))?;
    }
    Ok(())
}

/// Each of `added` is `MECHANISM=[...]`, or several with commas between.
pub(super) async fn alter(
    connection: &Connection,
    user: StrBytes,
    added: &[String],
    removed: &[String],
) -> anyhow::Result<()> {
    let mut request = AlterUserScramCredentialsRequest::default();
    for mechanism in removed {
        let deletion = ScramCredentialDeletion::default().with_name(user.clone());
        request.deletions.push(deletion.with_mechanism(hash(mechanism)? as i8));
    }
    for (hash, iterations, password) in parse(&added.join(","))? {
        let salt = scram::nonce();
        let salted = hash.salt_password(password.as_bytes(), salt.as_bytes(), iterations);
        let upsertion = ScramCredentialUpsertion::default()
            .with_name(user.clone())
            .with_mechanism(hash as i8)
            .with_iterations(iterations.cast_signed())
            .with_salt(salt.into());
        request.upsertions.push(upsertion.with_salted_password(salted.into()));
    }
    let changed = connection.send(&request).await?.results.pop();
    let changed = changed.ok_or(ClientError::Incomplete("the outcome"))?;
    let subject = || format!("to change user {user}");
    ClientError::check(changed.error_code, changed.error_message.as_ref(), subject)?;
    print(&format!("Completed updating config for user {user}.\n"))
}

/// No message quotes the text, since it holds passwords.
fn parse(mut text: &str) -> anyhow::Result<Vec<(Hash, u32, &str)>> {
    let mut all = Vec::new();
    while !text.is_empty() {
        let (mechanism, rest) = text.split_once("=[").context(FORM)?;
        let next = rest
            .match_indices("],")
            .find(|(at, _)| rest[at + 2..].trim_start().to_uppercase().starts_with("SCRAM-"));
        let (options, rest) = match next {
            Some((at, _)) => (&rest[..at], &rest[at + 2..]),
            None => (rest.trim_end().strip_suffix(']').context(FORM)?, ""),
        };
        let (iterations, password) = match options.strip_prefix("iterations=") {
            Some(rest) => rest.split_once(',').context(FORM)?,
            None => options.rsplit_once(",iterations=").map_or(("4096", options), |(a, b)| (b, a)),
        };
        let iterations = iterations.parse().ok().filter(|count| ITERATIONS.contains(count));
        let password = password.trim_start().strip_prefix("password=").context(FORM)?;
        ensure!(!password.is_empty(), "the password is empty");
        all.push((hash(mechanism)?, iterations.context("use 4096 to 16384 iterations")?, password));
        text = rest;
    }
    Ok(all)
}

fn hash(mechanism: &str) -> anyhow::Result<Hash> {
    match mechanism.trim().parse() {
        Ok(Mechanism::Scram(hash)) => Ok(hash),
        _ => bail!("a user has SCRAM-SHA-256 or SCRAM-SHA-512; either serves PLAIN and HTTP too"),
    }
}

#[test]
fn password_is_taken_whole_whatever_it_holds() {
    let text = "SCRAM-SHA-256=[iterations=8192,password=a,b=[c],d],scram-sha-512=[password= e]]";
    let expected = [(Hash::Sha256, 8192, "a,b=[c],d"), (Hash::Sha512, 4096, " e]")];
    assert_eq!(parse(text).unwrap(), expected);
    assert_eq!(
        parse("scram-sha-512=[password=x,iterations=5000]").unwrap(),
        [(Hash::Sha512, 5000, "x")]
    );
    for bad in ["PLAIN=[password=hush]", "SCRAM-SHA-256=hush", "SCRAM-SHA-256=[pasword=hush]"] {
        assert!(!parse(bad).unwrap_err().to_string().contains("hush"));
    }
}
