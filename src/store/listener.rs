//! A connection for `LISTEN` and `NOTIFY`. It uses libpq itself, because diesel does not expose the socket to wait on.

use std::{
    ffi::{CStr, CString, c_char, c_void},
    os::fd::BorrowedFd,
    ptr::NonNull,
};

use pq_sys::{ConnStatusType, ExecStatusType, PGconn};

use super::{StoreError, StoreResult};

pub struct Listener(NonNull<PGconn>);

/// What one replica tells the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// It has just connected, and would like to know who else is there.
    Hello,
    /// It is there, and may have made steps.
    Here,
}

impl Listener {
    pub fn connect(url: &str) -> StoreResult<Self> {
        let url = CString::new(url).map_err(|error| StoreError::Unavailable(error.to_string()))?;
        // SAFETY: `url` is a C string. The result, whatever its status, is ours to finish.
        let conn = NonNull::new(unsafe { pq_sys::PQconnectdb(url.as_ptr()) });
        let listener = Self(conn.ok_or_else(|| StoreError::Unavailable("out of memory".into()))?);
        // Or libpq prints the farewell of a server that stops to our standard error.
        extern "C" fn ignore(_: *mut c_void, _: *const c_char) {}
        // SAFETY: the connection is live, and the function looks at neither argument.
        unsafe { pq_sys::PQsetNoticeProcessor(listener.0.as_ptr(), Some(ignore), std::ptr::null_mut()) };
        listener.execute(c"LISTEN dagwind")?;
        Ok(listener)
    }

    pub fn send(&self, notice: Notice) -> StoreResult<()> {
        self.execute(if notice == Notice::Hello { c"NOTIFY dagwind, 'hello'" } else { c"NOTIFY dagwind" })
    }

    /// Becomes readable when there is something to [`receive`](Self::receive).
    pub fn socket(&self) -> BorrowedFd<'_> {
        // SAFETY: the connection was good when last used, so its socket is open, and only `&self` methods close it.
        unsafe { BorrowedFd::borrow_raw(pq_sys::PQsocket(self.0.as_ptr())) }
    }

    /// What other replicas have sent. It does not wait.
    pub fn receive(&self) -> StoreResult<Vec<Notice>> {
        let (conn, mut notices) = (self.0.as_ptr(), Vec::new());
        // SAFETY: `conn` is live, and each notification is read before it is freed, once.
        unsafe {
            if pq_sys::PQconsumeInput(conn) == 0 || pq_sys::PQstatus(conn) != ConnStatusType::CONNECTION_OK {
                return Err(self.error());
            }
            while let Some(notification) = NonNull::new(pq_sys::PQnotifies(conn)) {
                if notification.as_ref().be_pid != pq_sys::PQbackendPID(conn) {
                    let is_hello = CStr::from_ptr(notification.as_ref().extra) == c"hello";
                    notices.push(if is_hello { Notice::Hello } else { Notice::Here });
                }
                pq_sys::PQfreemem(notification.as_ptr().cast());
            }
        }
        Ok(notices)
    }

    fn execute(&self, statement: &CStr) -> StoreResult<()> {
        // SAFETY: the connection is live. libpq takes a null result for a failure, and clears it harmlessly.
        let status = unsafe {
            let result = pq_sys::PQexec(self.0.as_ptr(), statement.as_ptr());
            let status = pq_sys::PQresultStatus(result);
            pq_sys::PQclear(result);
            status
        };
        if status == ExecStatusType::PGRES_COMMAND_OK { Ok(()) } else { Err(self.error()) }
    }

    fn error(&self) -> StoreError {
        // SAFETY: the message is a C string that lives until the connection is next used.
        let message = unsafe { CStr::from_ptr(pq_sys::PQerrorMessage(self.0.as_ptr())) };
        StoreError::Unavailable(message.to_string_lossy().trim().into())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // SAFETY: nothing uses the connection after this.
        unsafe { pq_sys::PQfinish(self.0.as_ptr()) }
    }
}
