//! Two questions to the Hive metastore, in Thrift's binary protocol.

use std::{
    io::{BufReader, BufWriter},
    net::{TcpStream, ToSocketAddrs},
    time::Duration,
};

use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TFieldIdentifier, TInputProtocol, TMessageIdentifier, TMessageType,
    TOutputProtocol, TStructIdentifier, TType,
};
use tokio::sync::Semaphore;

use super::{CONNECT_TIMEOUT, Extras, Fault, Prospect, host_of, port_of};
use crate::model::connection::Connection;

const USUAL_PORT: u16 = 9083;
const READ_TIMEOUT: Duration = Duration::from_secs(300);

/// The fields of a reply: the result, or one of the exceptions that both calls declare.
const RESULT: i16 = 0;
const NO_SUCH_OBJECT: i16 = 2;

/// Each call takes a blocking thread here, and a thread of the metastore.
static CALLS: Semaphore = Semaphore::const_new(8);

#[derive(Clone)]
pub struct Metastore {
    hosts: String,
    port: u16,
}

enum Answer {
    Found(bool),
    NoSuchObject(String),
    Refused(String),
}

impl Metastore {
    pub fn new(connection: &Connection) -> Result<Self, Fault> {
        let extras = Extras::of(connection)?;
        let is_sasl = |name: &&str| extras.text(name).is_some_and(|mechanism| mechanism != "NOSASL");
        if let Some(name) = ["auth_mechanism", "authMechanism"].into_iter().find(is_sasl) {
            return Err(extras.wrong(name, "NOSASL, since dagwind does not speak Kerberos"));
        }
        Ok(Self { hosts: host_of(connection)?.into(), port: port_of(connection).unwrap_or(USUAL_PORT) })
    }

    /// A missing table is an error.
    pub async fn has_partition_like(&self, database: &str, table: &str, filter: &str) -> Result<bool, Fault> {
        match self.ask("get_partitions_by_filter", [database, table, filter], Some(1)).await? {
            Answer::Found(found) => Ok(found),
            Answer::NoSuchObject(reason) | Answer::Refused(reason) => Err(refusal(reason)),
        }
    }

    /// `name` has the form `key=value/key=value`.
    pub async fn has_partition(&self, database: &str, table: &str, name: &str) -> Result<bool, Fault> {
        match self.ask("get_partition_by_name", [database, table, name], None).await? {
            Answer::Found(found) => Ok(found),
            Answer::NoSuchObject(_) => Ok(false),
            Answer::Refused(reason) => Err(refusal(reason)),
        }
    }

    async fn ask(&self, method: &'static str, texts: [&str; 3], limit: Option<i16>) -> Result<Answer, Fault> {
        let (metastore, texts, turn) = (self.clone(), texts.map(String::from), CALLS.acquire().await);
        let exchange = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let stream = metastore.connect()?;
            let answer =
                write_call(&mut TBinaryOutputProtocol::new(BufWriter::new(&stream), true), method, &texts, limit)
                    .and_then(|()| read_answer(&mut TBinaryInputProtocol::new(BufReader::new(&stream), true)));
            answer.map_err(|error| match error {
                thrift::Error::Transport(error) => {
                    Fault::new(Prospect::Uncertain, error.message).about("the call to the metastore broke off")
                }
                thrift::Error::Application(error) => refusal(error.message),
                other => refusal(format!("{other:?}")),
            })
        });
        exchange.await.map_err(|error| Fault::lasting(error.to_string()))?
    }

    /// To the first host that accepts.
    fn connect(&self) -> Result<TcpStream, Fault> {
        let mut causes = Vec::new();
        let mut note = |host: &str, error: std::io::Error| causes.push(format!("{host}:{}: {error}", self.port));
        for host in self.hosts.split(',').map(str::trim) {
            for address in (host, self.port).to_socket_addrs().map_err(|error| note(host, error)).into_iter().flatten()
            {
                let connected = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT);
                match connected.and_then(|stream| stream.set_read_timeout(Some(READ_TIMEOUT)).map(|()| stream)) {
                    Ok(stream) => return Ok(stream),
                    Err(error) => note(host, error),
                }
            }
        }
        Err(Fault::new(Prospect::Unavailable, causes.join("; ")).about("the metastore cannot be reached"))
    }
}

fn refusal(reason: String) -> Fault {
    Fault::lasting(reason).about("the metastore")
}

fn write_call(
    out: &mut impl TOutputProtocol,
    method: &str,
    texts: &[String],
    limit: Option<i16>,
) -> thrift::Result<()> {
    out.write_message_begin(&TMessageIdentifier::new(method, TMessageType::Call, 1))?;
    out.write_struct_begin(&TStructIdentifier::new("arguments"))?;
    for (id, text) in (1_i16..).zip(texts) {
        out.write_field_begin(&TFieldIdentifier::new("text", TType::String, id))?;
        out.write_string(text)?;
        out.write_field_end()?;
    }
    if let Some(limit) = limit {
        out.write_field_begin(&TFieldIdentifier::new("max_parts", TType::I16, 4))?;
        out.write_i16(limit)?;
        out.write_field_end()?;
    }
    out.write_field_stop()?;
    out.write_struct_end()?;
    out.write_message_end()?;
    out.flush()
}

/// Reads the reply to its end, since the metastore logs an error for each connection that is closed sooner.
fn read_answer(input: &mut impl TInputProtocol) -> thrift::Result<Answer> {
    if input.read_message_begin()?.message_type == TMessageType::Exception {
        return Err(thrift::Error::read_application_error_from_in_protocol(input)?.into());
    }
    let field = input.read_field_begin()?;
    let answer = match (field.id, field.field_type) {
        (Some(RESULT), TType::List) => {
            let list = input.read_list_begin()?;
            (0..list.size).try_for_each(|_| input.skip(list.element_type))?;
            Answer::Found(list.size > 0)
        }
        (Some(RESULT), TType::Struct) => input.skip(TType::Struct).map(|()| Answer::Found(true))?,
        (Some(NO_SUCH_OBJECT), TType::Struct) => Answer::NoSuchObject(read_exception(input)?),
        (_, TType::Struct) => Answer::Refused(read_exception(input)?),
        _ => return Ok(Answer::Refused("its reply holds no result".into())),
    };
    input.read_field_begin()?;
    Ok(answer)
}

fn read_exception(input: &mut impl TInputProtocol) -> thrift::Result<String> {
    let mut message = String::from("no reason was given");
    loop {
        match input.read_field_begin()?.field_type {
            TType::Stop => return Ok(message),
            TType::String => message = input.read_string()?,
            other => input.skip(other)?,
        }
    }
}
