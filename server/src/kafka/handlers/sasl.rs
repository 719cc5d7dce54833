//! SaslHandshake and SaslAuthenticate on a listener that has no login, or after the login. The
//! login itself is in `kafka::login`.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

use crate::services::{Request, Services};

pub(in crate::kafka) async fn handshake(
    _: &Services,
    _: &Request<'_>,
    _: SaslHandshakeRequest,
) -> SaslHandshakeResponse {
    SaslHandshakeResponse::default().with_error_code(ResponseError::IllegalSaslState.code())
}

pub(in crate::kafka) async fn authenticate(
    _: &Services,
    _: &Request<'_>,
    _: SaslAuthenticateRequest,
) -> SaslAuthenticateResponse {
    SaslAuthenticateResponse::default()
        .with_error_code(ResponseError::IllegalSaslState.code())
        .with_error_message(Some("this listener has no login, or it is over".into()))
}
