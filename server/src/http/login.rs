//! Basic authentication. Each request logs in anew, so a changed password takes effect at once.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;

use super::failure::{Failure, Status};
use crate::security::{Authenticator, PasswordCheck};
use crate::services::{Principal, Services};

/// `None` if the listener has no login.
pub(super) async fn log_in(
    services: &Services,
    authenticator: &Authenticator,
    headers: &HeaderMap,
) -> Result<Option<Principal>, Failure> {
    if authenticator.mechanisms().is_empty() {
        return Ok(None);
    }
    let refuse = |message| Failure::new(Status::NoLogin, message);
    let pair = basic(headers).unwrap_or_default();
    let pair = pair.split_once(':');
    let (user, password) =
        pair.ok_or_else(|| refuse("log in, as with curl --user NAME:PASSWORD"))?;
    match services.logins.check_password(authenticator, user, password.as_bytes()).await {
        PasswordCheck::Right => Ok(Some(Principal::user(user))),
        PasswordCheck::Wrong => Err(refuse("the user's name or password is wrong")),
        PasswordCheck::Busy => {
            Err(Failure::new(Status::Unavailable, "too many logins wait; try again"))
        }
    }
}

fn basic(headers: &HeaderMap) -> Option<String> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    String::from_utf8(pair).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))
}
