//! Decides whether to trust the other end's certificate, by the rules of a Java trust store.
//!
//! webpki checks every chain of version 3 certificates. Java accepts two more kinds, and so does
//! this: a certificate that is itself in the store, and one of version 1 that an authority in the
//! store has signed. As in Java, a stored certificate that is no authority cannot sign for another.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};
use x509_cert::der::asn1::{Any, ObjectIdentifier};
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, NameConstraints, SubjectAltName};
use x509_cert::spki::{AlgorithmIdentifierOwned, SubjectPublicKeyInfoOwned};
use x509_cert::{Certificate, TbsCertificate, Version};

use super::provider;
use super::subject::COMMON_NAME;

const SERVER_AUTH: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.3.1");
const CLIENT_AUTH: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.3.2");

/// The contents of a trust store.
#[derive(Debug)]
pub struct Trust {
    authorities: Arc<RootCertStore>,
    stored: Vec<Certificate>,
    /// The subjects of all stored certificates, by which a client chooses the certificate to send.
    subjects: Vec<DistinguishedName>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    /// `None` if none of `certificates` can be read.
    pub(super) fn new(certificates: Vec<CertificateDer<'static>>) -> Option<Self> {
        let (mut all, mut authorities) = (RootCertStore::empty(), RootCertStore::empty());
        let mut stored = Vec::new();
        for der in certificates {
            let parsed = Certificate::from_der(&der).ok();
            if parsed.as_ref().is_none_or(|it| is_authority(&it.tbs_certificate)) {
                authorities.add_parsable_certificates([der.clone()]);
            }
            all.add_parsable_certificates([der]);
            stored.extend(parsed);
        }
        let (authorities, subjects) = (Arc::new(authorities), all.subjects());
        let algorithms = provider().signature_verification_algorithms;
        (!all.is_empty()).then_some(Self { authorities, stored, subjects, algorithms })
    }

    /// For a listener that asks for its clients' certificates.
    pub fn client_verifier(self: Arc<Self>, is_required: bool) -> Arc<dyn ClientCertVerifier> {
        let chains =
            WebPkiClientVerifier::builder_with_provider(self.authorities.clone(), provider());
        Arc::new(ClientVerifier { chains: chains.build().ok(), trust: self, is_required })
    }

    /// Judges a certificate that webpki has rejected with `rejection`.
    fn reconsider(
        &self,
        leaf: &CertificateDer,
        purpose: ObjectIdentifier,
        now: UnixTime,
        rejection: Error,
    ) -> Result<TbsCertificate, Error> {
        let Ok(leaf) = Certificate::from_der(leaf) else { return Err(rejection) };
        let fields = &leaf.tbs_certificate;
        if !self.stored.contains(&leaf) {
            if !is_version_1(fields) {
                return Err(rejection);
            }
            if !self.stored.iter().any(|it| self.has_signed(&it.tbs_certificate, &leaf)) {
                return Err(Error::General(
                    "the certificate has X.509 version 1, and no authority in the trust store has \
                     signed it directly with SHA-2; add its issuer to the trust store, or sign it \
                     again with `openssl x509 -req -extfile <(echo basicConstraints=CA:FALSE)`"
                        .into(),
                ));
            }
        }
        if now.as_secs() < fields.validity.not_before.to_unix_duration().as_secs() {
            return Err(CertificateError::NotValidYet.into());
        }
        if now.as_secs() > fields.validity.not_after.to_unix_duration().as_secs() {
            return Err(CertificateError::Expired.into());
        }
        match fields.get::<ExtendedKeyUsage>() {
            Ok(None) => Ok(leaf.tbs_certificate),
            Ok(Some((_, usage))) if usage.0.contains(&purpose) => Ok(leaf.tbs_certificate),
            _ => Err(CertificateError::InvalidPurpose.into()),
        }
    }

    /// An authority with name constraints does not count, as they would go unchecked.
    fn has_signed(&self, issuer: &TbsCertificate, leaf: &Certificate) -> bool {
        let (Ok(message), Some(signature)) =
            (leaf.tbs_certificate.to_der(), leaf.signature.as_bytes())
        else {
            return false;
        };
        let mut algorithms = self.algorithms.all.iter();
        issuer.subject == leaf.tbs_certificate.issuer
            && is_authority(issuer)
            && matches!(issuer.get::<NameConstraints>(), Ok(None))
            && algorithms.any(|&it| {
                is_same(&leaf.signature_algorithm, &it.signature_alg_id())
                    && verifies(it, &issuer.subject_public_key_info, &message, signature)
            })
    }

    fn verify_tls12(
        &self,
        message: &[u8],
        signer: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(key) = key_of_version_1(signer) else {
            return crypto::verify_tls12_signature(message, signer, signed, &self.algorithms);
        };
        let mapping = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = mapping.flat_map(|(_, algorithms)| *algorithms);
        if algorithms.any(|&it| verifies(it, &key, message, signed.signature())) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13(
        &self,
        message: &[u8],
        signer: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let all = &self.algorithms;
        match key_of_version_1(signer).and_then(|key| key.to_der().ok()) {
            Some(key) => {
                crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signed, all)
            }
            None => crypto::verify_tls13_signature(message, signer, signed, all),
        }
    }
}

fn is_version_1(fields: &TbsCertificate) -> bool {
    fields.version == Version::V1 && fields.extensions.is_none()
}

/// Version 1 has no basic constraints, so there a self-signed certificate counts as an authority.
fn is_authority(fields: &TbsCertificate) -> bool {
    match fields.get::<BasicConstraints>() {
        Ok(Some((_, constraints))) => constraints.ca,
        _ => is_version_1(fields) && fields.subject == fields.issuer,
    }
}

pub(super) fn key_of_version_1(der: &CertificateDer) -> Option<SubjectPublicKeyInfoOwned> {
    let fields = Certificate::from_der(der).ok()?.tbs_certificate;
    is_version_1(&fields).then_some(fields.subject_public_key_info)
}

/// rustls gives an algorithm's identifier without its outer tag and length.
fn is_same(identifier: &AlgorithmIdentifierOwned, contents: &[u8]) -> bool {
    Any::encode_from(identifier).is_ok_and(|it| it.value() == contents)
}

fn verifies(
    algorithm: &dyn SignatureVerificationAlgorithm,
    key: &SubjectPublicKeyInfoOwned,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let verify = |bits| algorithm.verify_signature(bits, message, signature).is_ok();
    is_same(&key.algorithm, &algorithm.public_key_alg_id())
        && key.subject_public_key.as_bytes().is_some_and(verify)
}

/// A certificate with no alternative names is for the host in its common name.
fn verify_common_name(fields: &TbsCertificate, host: &ServerName) -> Result<(), Error> {
    let mut attributes = fields.subject.0.iter().flat_map(|part| part.0.iter());
    let common_name = attributes.rfind(|it| it.oid.to_string() == COMMON_NAME);
    match (host, common_name) {
        (ServerName::DnsName(host), Some(name))
            if name.value.value().eq_ignore_ascii_case(host.as_ref().as_bytes()) =>
        {
            Ok(())
        }
        _ => Err(Error::General(format!(
            "the certificate does not name {host:?}; sign it again with `openssl x509 -req \
             -extfile <(echo subjectAltName=DNS:HOST,IP:ADDRESS)`",
            host = host.to_str()
        ))),
    }
}

/// A client's check of a server's certificate.
#[derive(Debug)]
pub(super) struct ServerVerifier {
    pub(super) trust: Arc<Trust>,
    pub(super) checks_name: bool,
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Trust { authorities, algorithms, .. } = &*self.trust;
        let outcome = ParsedCertificate::try_from(leaf).and_then(|it| {
            verify_server_cert_signed_by_trust_anchor(&it, authorities, chain, now, algorithms.all)
        });
        let reconsider = |rejection| self.trust.reconsider(leaf, SERVER_AUTH, now, rejection);
        let reconsidered = outcome.err().map(reconsider).transpose()?;
        if self.checks_name {
            match reconsidered.filter(|it| matches!(it.get::<SubjectAltName>(), Ok(None))) {
                Some(fields) => verify_common_name(&fields, host)?,
                None => verify_server_name(&ParsedCertificate::try_from(leaf)?, host)?,
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.trust.verify_tls12(message, signer, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.trust.verify_tls13(message, signer, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.trust.algorithms.supported_schemes()
    }
}

/// A listener's check of a client's certificate.
#[derive(Debug)]
struct ClientVerifier {
    trust: Arc<Trust>,
    /// `None` if the store holds no authority.
    chains: Option<Arc<dyn ClientCertVerifier>>,
    is_required: bool,
}

impl ClientCertVerifier for ClientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.trust.subjects
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let outcome = match &self.chains {
            Some(chains) => chains.verify_client_cert(leaf, chain, now),
            None => Err(CertificateError::UnknownIssuer.into()),
        };
        if let Err(rejection) = outcome {
            self.trust.reconsider(leaf, CLIENT_AUTH, now, rejection)?;
        }
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.trust.verify_tls12(message, signer, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.trust.verify_tls13(message, signer, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.trust.algorithms.supported_schemes()
    }
}
