//! Admission and conversion: answering the API server's reviews, and telling it where to send them.

pub mod admission;
pub mod conversion;
pub mod endpoint;
pub mod merge;
mod pairing;
pub mod registration;
pub mod replicas;
pub mod review;
pub mod storage;
