//! DescribeUserScramCredentials and AlterUserScramCredentials.

use std::collections::{BTreeMap, BTreeSet};

use flushline_wire::sasl::scram::Hash;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};

use super::fields::text;
use crate::api_error::ApiError;
use crate::kafka::error_codes;
use crate::services::{CredentialChange, Request, SaltedPassword, Services};

pub(in crate::kafka) async fn describe(
    services: &Services,
    request: &Request<'_>,
    body: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let metadata = services.users.describe(request);
    let (code, message) = error_codes::of_outcome(&metadata);
    let results = metadata.iter().map(|it| it.users()).flat_map(|users| {
        let mut names: BTreeSet<&str> = body.users.iter().flatten().map(|it| &*it.name).collect();
        if names.is_empty() {
            names.extend(users.names().map(AsRef::as_ref));
        }
        names.into_iter().map(|name| {
            let found = users.get(name).ok_or(ApiError::UnknownCredential);
            let (code, message) = error_codes::of_outcome(&found);
            let kinds = found.into_iter().flat_map(|it| it.iter()).map(|(&hash, credential)| {
                let info = CredentialInfo::default().with_mechanism(hash as i8);
                info.with_iterations(credential.iterations.cast_signed())
            });
            DescribeUserScramCredentialsResult::default()
                .with_user(text(name))
                .with_error_code(code)
                .with_error_message(message)
                .with_credential_infos(kinds.collect())
        })
    });
    let response = DescribeUserScramCredentialsResponse::default().with_results(results.collect());
    response.with_error_code(code).with_error_message(message)
}

pub(in crate::kafka) async fn alter(
    services: &Services,
    request: &Request<'_>,
    body: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let removed = body.deletions.iter().map(|it| (&it.name, it.mechanism, None));
    let set = body.upsertions.iter().map(|it| {
        let new = SaltedPassword {
            password: &it.salted_password,
            salt: &it.salt,
            iterations: it.iterations,
        };
        (&it.name, it.mechanism, Some(new))
    });
    let mut users = BTreeMap::<_, Vec<_>>::new();
    for (user, mechanism, new) in removed.chain(set) {
        let change = CredentialChange { hash: Hash::from_code(mechanism), new };
        users.entry(user.as_str()).or_default().push(change);
    }
    let outcomes = services.users.alter(request, &users).await;
    let results = users.keys().zip(&outcomes).map(|(user, outcome)| {
        let (code, message) = error_codes::of_outcome(outcome);
        let result = AlterUserScramCredentialsResult::default().with_user(text(user));
        result.with_error_code(code).with_error_message(message)
    });
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}
