//! Copies in parts, for objects that one call cannot copy.

use std::ops::Range;

use percent_encoding::utf8_percent_encode;
use quick_xml::escape::escape;
use reqwest::{Method, StatusCode, header::HeaderMap};
use serde::{Deserialize, Serialize};

use super::s3::{Call, Head, Location, S3, accepted, parse};
use crate::{
    connectors::{Fault, http::header},
    model::connection::RESERVED,
};

/// What S3 allows.
const LARGEST_COPY: u64 = 5 << 30;
const SMALLEST_PART: u64 = 5 << 20;
const MOST_PARTS: u64 = 10_000;

const USUAL_PART: u64 = 512 << 20;

/// The headers that describe an object, beside those that begin with `x-amz-meta-`.
const METADATA: [&str; 6] =
    ["cache-control", "content-disposition", "content-encoding", "content-language", "content-type", "expires"];

#[derive(Clone, Serialize, Deserialize)]
pub struct Upload {
    pub to: Location,
    id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Begun {
    upload_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Stored {
    e_tag: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Tagging {
    tag_set: TagSet,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TagSet {
    #[serde(default)]
    tag: Vec<Tag>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Tag {
    key: String,
    value: String,
}

impl Head {
    pub fn metadata(&self) -> HeaderMap {
        let describes = |name: &str| METADATA.contains(&name) || name.starts_with("x-amz-meta-");
        let kept = self.headers.iter().filter(|(name, _)| describes(name.as_str()));
        kept.map(|(name, value)| (name.clone(), value.clone())).collect()
    }
}

impl S3 {
    /// The parts in which to copy an object of this size; none if one call does it.
    pub fn parts(&self, size: u64) -> Result<Vec<Range<u64>>, Fault> {
        let threshold = self.aws.extras.number("multipart_threshold")?.unwrap_or(LARGEST_COPY).min(LARGEST_COPY);
        let length = threshold.clamp(SMALLEST_PART, USUAL_PART).max(size.div_ceil(MOST_PARTS));
        let count = if size > threshold { size.div_ceil(length) } else { 0 };
        Ok((0..count).map(|index| index * length..size.min((index + 1) * length)).collect())
    }

    /// The header that gives a new object the tags of this one, as a copy in one call would.
    pub async fn tagging(&self, of: &Location, version: Option<&str>, head: &Head) -> Result<HeaderMap, Fault> {
        if !head.headers.contains_key("x-amz-tagging-count") {
            return Ok(HeaderMap::new());
        }
        let call = Call::new(Method::GET, of).with("tagging", "").with("versionId", version);
        let tagging: Tagging = parse(&accepted(self.send(call).await?, of)?)?;
        let encode = |text| utf8_percent_encode(text, RESERVED);
        let pairs = tagging.tag_set.tag.iter().map(|tag| format!("{}={}", encode(&tag.key), encode(&tag.value)));
        Ok(HeaderMap::from_iter([header("x-amz-tagging", &pairs.collect::<Vec<_>>().join("&"))?]))
    }

    pub async fn begin_upload(&self, to: &Location, headers: &HeaderMap) -> Result<Upload, Fault> {
        let call = Call { headers: headers.clone(), ..Call::new(Method::POST, to) }.with("uploads", "");
        let begun: Begun = parse(&accepted(self.send(call).await?, to)?)?;
        Ok(Upload { to: to.clone(), id: begun.upload_id })
    }

    /// Gives the part's ETag. It fails if the source is no longer the object that `head` describes.
    pub async fn copy_part(
        &self,
        (from, version, head): (&Location, Option<&str>, &Head),
        upload: &Upload,
        index: usize,
        bytes: &Range<u64>,
    ) -> Result<String, Fault> {
        let number = (index + 1).to_string();
        let mut call = upload.call(Method::PUT).with("partNumber", &*number);
        call.headers.extend([
            header("x-amz-copy-source", &from.as_source(version))?,
            header("x-amz-copy-source-range", &format!("bytes={}-{}", bytes.start, bytes.end - 1))?,
        ]);
        if let Some(tag) = head.headers.get("etag") {
            call.headers.insert("x-amz-copy-source-if-match", tag.clone());
        }
        let stored: Stored = parse(&accepted(self.send(call).await?, format_args!("part {number} of {from}"))?)?;
        Ok(stored.e_tag)
    }

    pub async fn complete_upload(&self, upload: &Upload, tags: &[String]) -> Result<(), Fault> {
        let part = |(number, tag): (u32, &String)| {
            format!("<Part><PartNumber>{number}</PartNumber><ETag>{}</ETag></Part>", escape(tag))
        };
        let parts: String = (1..).zip(tags).map(part).collect();
        let body = format!("<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>").into();
        let reply = accepted(self.send(Call { body, ..upload.call(Method::POST) }).await?, &upload.to)?;
        parse::<Stored>(&reply).map(drop)
    }

    /// Frees the parts, which are charged for until then.
    pub async fn abort_upload(&self, upload: &Upload) -> Result<(), Fault> {
        match self.send(upload.call(Method::DELETE)).await? {
            reply if reply.status == StatusCode::NOT_FOUND => Ok(()),
            reply => accepted(reply, &upload.to).map(drop),
        }
    }
}

impl Upload {
    fn call(&self, method: Method) -> Call<'_> {
        Call::new(method, &self.to).with("uploadId", &*self.id)
    }
}
