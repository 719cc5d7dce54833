//! SaslHandshake and SaslAuthenticate.
//!
//! A login is a short dialogue of its own, before the connection takes requests. It knows no other
//! API than ApiVersions, so nothing else can be reached without it.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use flushline_wire::sasl::Mechanism;
use flushline_wire::sasl::scram::{self, Hash};
use flushline_wire::{frame, request, response};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
    SaslHandshakeResponse,
};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{Call, CloseReason, Pending, api, text};
use crate::security::{Authenticator, Verdict};
use crate::services::Session;

const FRAME_BYTES_MAX: usize = 8 << 10;
const PARTING_TIME_MAX: Duration = Duration::from_secs(2);
const WRONG: &str = "the user's name or password is wrong";

struct Dialogue<'a, R, W> {
    input: R,
    output: W,
    session: &'a Session,
    gate: &'a Authenticator,
    /// After version 0 of the handshake, tokens travel without Kafka's headers.
    is_bare: bool,
    /// The request that the next token answers.
    asked: Option<Call>,
}

/// Returns once the session knows its user, with the hash of the credential if SCRAM proved it.
pub(super) async fn perform(
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
    session: &Session,
    gate: &Authenticator,
) -> Result<Option<Hash>, CloseReason> {
    let mut dialogue = Dialogue { input, output, session, gate, is_bare: false, asked: None };
    let outcome = match dialogue.agree().await? {
        Mechanism::Plain => dialogue.plain().await.map(|()| None),
        Mechanism::Scram(hash) => dialogue.scram(hash).await.map(|()| Some(hash)),
    };
    if let (Err(CloseReason::WrongLogin(_)), Some(call)) = (&outcome, dialogue.asked) {
        let refusal = SaslAuthenticateResponse::default()
            .with_error_code(ResponseError::SaslAuthenticationFailed.code())
            .with_error_message(Some(text(WRONG)));
        dialogue.send(response::encode(call.correlation_id, call.version, &refusal)?).await?;
        // kafka-python drops an answer that arrives together with the end of the stream.
        let _ = tokio::time::timeout(PARTING_TIME_MAX, dialogue.receive()).await;
    }
    outcome
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Dialogue<'_, R, W> {
    async fn agree(&mut self) -> Result<Mechanism, CloseReason> {
        let (call, request) = loop {
            let frame = self.receive().await?;
            match ApiKey::try_from(request::peek(&frame)?.api_key) {
                Ok(ApiKey::SaslHandshake) => break Call::decode::<SaslHandshakeRequest>(frame)?,
                Ok(ApiKey::ApiVersions) => {
                    let (call, versions) = api::versions_for(self.session, frame)?;
                    self.send(response::encode(call.correlation_id, call.version, &versions)?)
                        .await?;
                }
                _ => return Err(CloseReason::NoLogin),
            }
        };
        let enabled = self.gate.mechanisms();
        let chosen = request.mechanism.parse().ok().filter(|it| enabled.contains(it));
        let offer = SaslHandshakeResponse::default()
            .with_error_code(chosen.map_or(ResponseError::UnsupportedSaslMechanism.code(), |_| 0))
            .with_mechanisms(enabled.iter().map(|it| it.name().into()).collect());
        self.send(response::encode(call.correlation_id, call.version, &offer)?).await?;
        self.is_bare = call.version == 0;
        chosen.ok_or(CloseReason::OtherMechanism)
    }

    async fn plain(&mut self) -> Result<(), CloseReason> {
        let token = self.token().await?;
        let parts: Vec<_> = str::from_utf8(&token).unwrap_or_default().split('\0').collect();
        let (user, password) = match parts[..] {
            [acting_as, user, password] if ["", user].contains(&acting_as) => (user, password),
            _ => return Err(self.wrong("").await),
        };
        match self.session.log_in(self.gate, user, password.as_bytes()).await {
            Verdict::Right => self.answer(String::new()).await,
            Verdict::Wrong => Err(CloseReason::WrongLogin(format!("{user:.100}"))),
            Verdict::Busy => Err(CloseReason::TooManyLogins),
        }
    }

    async fn scram(&mut self, hash: Hash) -> Result<(), CloseReason> {
        let Ok(mut exchange) = scram::Server::new(&self.token().await?) else {
            return Err(self.wrong("").await);
        };
        let credential = self.session.credential(self.gate, exchange.user(), hash).await;
        self.answer(exchange.challenge(&credential, &scram::nonce())).await?;
        let Ok(verifier) = exchange.verify(hash, &credential, &self.token().await?) else {
            return Err(self.wrong(exchange.user()).await);
        };
        self.session.identify(exchange.user());
        self.answer(verifier).await
    }

    async fn wrong(&self, user: &str) -> CloseReason {
        self.session.fail_login().await;
        CloseReason::WrongLogin(format!("{user:.100}"))
    }

    async fn token(&mut self) -> Result<Bytes, CloseReason> {
        let frame = self.receive().await?;
        if self.is_bare {
            return Ok(frame);
        }
        let (call, request) =
            Call::decode::<SaslAuthenticateRequest>(frame).or(Err(CloseReason::NoLogin))?;
        self.asked = Some(call);
        Ok(request.auth_bytes)
    }

    async fn answer(&mut self, token: String) -> Result<(), CloseReason> {
        self.send(match self.asked {
            None => [&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat().into(),
            Some(call) => {
                let answer = SaslAuthenticateResponse::default().with_auth_bytes(token.into());
                response::encode(
                    call.correlation_id,
                    call.version,
                    &answer.with_error_message(None),
                )?
            }
        })
        .await
    }

    async fn receive(&mut self) -> Result<Bytes, CloseReason> {
        match frame::read(&mut self.input, FRAME_BYTES_MAX).await {
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                Err(CloseReason::NoLogin)
            }
            read => read?.ok_or(CloseReason::Socket(std::io::ErrorKind::UnexpectedEof.into())),
        }
    }

    async fn send(&mut self, frame: Bytes) -> Result<(), CloseReason> {
        Ok(frame::write(&mut self.output, &[frame]).await?)
    }
}

/// A handshake where there is no login, or after it.
pub(super) async fn late_handshake(_: Rc<Session>, frame: Bytes) -> Result<Pending, CloseReason> {
    let (call, _) = Call::decode::<SaslHandshakeRequest>(frame)?;
    let code = ResponseError::IllegalSaslState.code();
    Ok(call
        .later(async move { call.reply(&SaslHandshakeResponse::default().with_error_code(code)) }))
}

pub(super) async fn late_token(_: Rc<Session>, frame: Bytes) -> Result<Pending, CloseReason> {
    let (call, _) = Call::decode::<SaslAuthenticateRequest>(frame)?;
    let refusal = SaslAuthenticateResponse::default()
        .with_error_code(ResponseError::IllegalSaslState.code())
        .with_error_message(Some(text("this listener has no login, or it is over")));
    Ok(call.later(async move { call.reply(&refusal) }))
}
