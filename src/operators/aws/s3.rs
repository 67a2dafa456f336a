//! S3KeySensor and S3CopyObjectOperator.

use std::{fmt, ops::Range};

use async_trait::async_trait;
use chrono::DateTime;
use futures_util::{StreamExt, TryStreamExt, stream};
use regex::Regex;
use reqwest::header::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::open;
use crate::{
    connectors::{
        Fault, Prospect, Repeat,
        aws::{Entry, Head, Location, S3, Upload},
        filled,
        http::header,
    },
    model::{
        job::Failure,
        operators::{AwsAccount, S3CopyObject, S3KeySensor},
        run::TYPE_TAG,
        time::Timestamp,
    },
    operators::{
        Action, Done, Ending, Halt, Probe, Task,
        file::{WILDCARDS, wildcard},
        remote::Handle,
        sensor::{Poke, Sensor},
    },
};

const PARTS_AT_ONCE: usize = 8;

#[async_trait]
impl Sensor for S3KeySensor {
    async fn poke(&mut self, task: &Task) -> Result<Poke, Halt> {
        Ok(self.look(task, 1).await?.map_or(Poke::NotYet, |_| Poke::Done(None)))
    }

    fn subject(&self, _: &Task) -> String {
        let bucket = filled(&self.bucket_name).map(|bucket| format!(" in the bucket {bucket}")).unwrap_or_default();
        format!("{}{bucket}", self.bucket_key.as_slice().join(", "))
    }
}

impl Probe for S3KeySensor {
    async fn observe(self, task: &Task) -> Result<Value, Halt> {
        Ok(json!(self.look(task, usize::MAX).await?))
    }
}

impl S3KeySensor {
    /// For each key, what is known of the objects that it stands for; none if one has none. A listing stops once it
    /// has found `enough`.
    async fn look(&self, task: &Task, enough: usize) -> Result<Option<Vec<Vec<Value>>>, Failure> {
        let s3 = S3::new(open(task, &self.account()).await?);
        let mut all = Vec::new();
        for key in self.bucket_key.as_slice() {
            let location = Location::new(filled(&self.bucket_name), key).map_err(Failure::new)?;
            let under = |prefix: &str| Location { key: prefix.into(), ..location.clone() };
            let found = if self.wildcard_match {
                let (pattern, prefix) =
                    (wildcard(&location.key), location.key.split(WILDCARDS).next().unwrap_or_default());
                list(task, &s3, &under(prefix), enough, |key| {
                    pattern.as_ref().is_some_and(|pattern| pattern.matches(key))
                })
                .await?
            } else if self.use_regex {
                let pattern = Regex::new(&format!(r"\A(?:{})", location.key));
                let pattern = pattern.map_err(|error| Failure::new(format!("`bucket_key`: {error}")))?;
                list(task, &s3, &under(""), enough, |key| pattern.is_match(key)).await?
            } else {
                let head = task.persist(Repeat::Harmless, || s3.head(&location, None)).await?;
                head.iter().map(|head| describe_head(&location.key, head)).collect()
            };
            if found.is_empty() {
                return Ok(None);
            }
            all.push(found);
        }
        Ok(Some(all))
    }
}

async fn list(
    task: &Task,
    s3: &S3,
    prefix: &Location,
    enough: usize,
    matches: impl Fn(&str) -> bool,
) -> Result<Vec<Value>, Fault> {
    let (mut found, mut continuation) = (Vec::new(), None);
    loop {
        let page = task.persist(Repeat::Harmless, || s3.list(prefix, continuation.as_deref())).await?;
        found.extend(page.contents.iter().filter(|entry| matches(&entry.key)).map(describe_entry));
        continuation = page.next_continuation_token.filter(|token| !token.is_empty());
        if continuation.is_none() || found.len() >= enough {
            return Ok(found);
        }
    }
}

/// Under the names that boto3 gives, as is [`describe_head`].
fn describe_entry(entry: &Entry) -> Value {
    json!({
        "Key": entry.key, "Size": entry.size, "ETag": entry.e_tag, "StorageClass": entry.storage_class,
        "LastModified": entry.last_modified.map(moment),
    })
}

fn describe_head(key: &str, head: &Head) -> Value {
    let text = |name: &str| head.headers.get(name)?.to_str().ok();
    let modified = text("last-modified").and_then(|date| DateTime::parse_from_rfc2822(date).ok());
    let own =
        head.headers.keys().filter_map(|name| Some((name.as_str().strip_prefix("x-amz-meta-")?, text(name.as_str()))));
    json!({
        "Key": key, "Size": head.size, "ContentLength": head.size, "ETag": text("etag"),
        "StorageClass": text("x-amz-storage-class"), "ContentType": text("content-type"),
        "VersionId": text("x-amz-version-id"), "Metadata": own.collect::<Value>(),
        "LastModified": modified.map(|modified| moment(modified.to_utc())),
    })
}

fn moment(moment: Timestamp) -> Value {
    json!({TYPE_TAG: "datetime", "value": moment.to_rfc3339()})
}

/// The parts of a copy that is not complete, which S3 keeps, and charges for, until it is told otherwise.
#[derive(Serialize, Deserialize)]
pub struct PartialCopy {
    account: AwsAccount,
    upload: Upload,
}

impl fmt::Display for PartialCopy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the copy to {}", self.upload.to)
    }
}

impl Handle for PartialCopy {
    const KIND: &'static str = "s3_copy";

    async fn abort(self, task: &Task) -> Result<(), Failure> {
        let s3 = S3::new(open(task, &self.account).await?);
        match task.persist(Repeat::Harmless, || s3.abort_upload(&self.upload)).await {
            // Nothing runs any more, so a refusal need not keep the task from ending.
            Err(fault) if fault.prospect == Prospect::Lasting => {
                task.host.log(&format!("The parts of {self} are left behind: {fault}"));
                Ok(())
            }
            aborted => Ok(aborted?),
        }
    }
}

impl Action for S3CopyObject {
    async fn execute(self, task: &Task) -> Ending {
        let place = |field, bucket, key| {
            Location::new(filled(bucket), key).map_err(|cause| Failure::new(format!("`{field}`: {cause}")))
        };
        let from = place("source_bucket_key", &self.source_bucket_name, &self.source_bucket_key)?;
        let to = place("dest_bucket_key", &self.dest_bucket_name, &self.dest_bucket_key)?;
        if let Some(interrupted) = task.recall::<PartialCopy>() {
            interrupted.abort(task).await?;
            task.forget();
        }
        let s3 = S3::new(open(task, &self.account()).await?);
        let (version, mut headers) = (filled(&self.source_version_id), self.headers()?);
        // The answer to a HEAD gives no reason. If it fails, so will the copy, which gives one.
        let head = match task.persist(Repeat::Harmless, || s3.head(&from, version)).await {
            Err(fault) if fault.prospect == Prospect::Lasting => None,
            head => head?,
        };
        let parts = s3.parts(head.as_ref().map_or(0, |head| head.size))?;
        if let Some(head) = head.filter(|_| !parts.is_empty()) {
            if headers.remove("x-amz-metadata-directive").is_none_or(|directive| directive != "REPLACE") {
                headers.extend(head.metadata());
            }
            headers.extend(task.persist(Repeat::Harmless, || s3.tagging(&from, version, &head)).await?);
            let upload = task.persist(Repeat::Harmless, || s3.begin_upload(&to, &headers)).await?;
            task.remember(&PartialCopy { account: self.account(), upload: upload.clone() }).await;
            copy_parts(task, &s3, (&from, version, &head), &upload, parts).await?;
            task.forget();
        } else {
            task.persist(Repeat::Harmless, || s3.copy(&from, version, &to, &headers)).await?;
        }
        task.host.log(&format!("Copied {from} to {to}"));
        Ok(Done::default())
    }
}

impl S3CopyObject {
    fn headers(&self) -> Result<HeaderMap, Fault> {
        let headers = [
            ("x-amz-acl", &self.acl_policy),
            ("x-amz-metadata-directive", &self.meta_data_directive),
            ("x-amz-server-side-encryption", &self.kms_encryption_type),
            ("x-amz-server-side-encryption-aws-kms-key-id", &self.kms_key_id),
        ];
        headers.into_iter().filter_map(|(name, value)| Some(header(name, filled(value)?))).collect()
    }
}

async fn copy_parts(
    task: &Task,
    s3: &S3,
    source: (&Location, Option<&str>, &Head),
    upload: &Upload,
    parts: Vec<Range<u64>>,
) -> Result<(), Fault> {
    task.host.log(&format!("Copying {} bytes in {} parts", source.2.size, parts.len()));
    let copy = |(index, bytes): (usize, Range<u64>)| async move {
        task.persist(Repeat::Harmless, || s3.copy_part(source, upload, index, &bytes)).await
    };
    let tags: Vec<String> =
        stream::iter(parts.into_iter().enumerate()).map(copy).buffered(PARTS_AT_ONCE).try_collect().await?;
    task.persist(Repeat::Harmless, || s3.complete_upload(upload, &tags)).await
}
