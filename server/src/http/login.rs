//! Basic authentication. Each request logs in anew, so a changed password counts at once.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;

use super::failure::{Failure, Status};
use crate::security::{Authenticator, Verdict};
use crate::services::Session;

pub(super) async fn perform(
    session: &Session,
    gate: &Authenticator,
    headers: &HeaderMap,
) -> Result<(), Failure> {
    if gate.mechanisms().is_empty() {
        return Ok(());
    }
    let refuse = |message| Failure::new(Status::NoLogin, message);
    let pair = basic(headers).unwrap_or_default();
    let pair = pair.split_once(':');
    let (user, password) =
        pair.ok_or_else(|| refuse("log in, as with curl --user NAME:PASSWORD"))?;
    match session.log_in(gate, user, password.as_bytes()).await {
        Verdict::Right => Ok(()),
        Verdict::Wrong => Err(refuse("the user's name or password is wrong")),
        Verdict::Busy => Err(Failure::new(Status::Unavailable, "too many logins wait; try again")),
    }
}

fn basic(headers: &HeaderMap) -> Option<String> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    String::from_utf8(pair).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))
}
