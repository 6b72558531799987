//! An MSR device, in which the offset is the register's address.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;

use super::Msr;

pub(super) struct Device(pub File);

impl Msr for Device {
    fn read(&self, register: u32) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.0.read_exact_at(&mut bytes, register.into())?;
        Ok(u64::from_le_bytes(bytes))
    }

    fn write(&self, register: u32, value: u64) -> io::Result<()> {
        self.0.write_all_at(&value.to_le_bytes(), register.into())
    }

    fn try_lock(&self) -> bool {
        !matches!(self.0.try_lock(), Err(TryLockError::WouldBlock))
    }
}
