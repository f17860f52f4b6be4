//! Buffers at compile time: where each lies, and how many live values refer to it.

use std::collections::BTreeMap;

use super::runtime::{ALIGNMENT, RESERVED_BYTES};
use super::steps::{Address, Base};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Buffer(usize);

struct Entry {
    address: Address,
    bytes: usize,
    writable: bool,
    /// Live values whose elements are in it.
    users: u32,
    /// Regions that will write a result into it. It is not freed meanwhile.
    pins: u32,
}

pub struct Memory {
    buffers: Vec<Entry>,
    /// Start and length of each gap below `end`.
    gaps: BTreeMap<usize, usize>,
    end: usize,
}

fn padded(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of(ALIGNMENT)
}

impl Memory {
    pub fn new() -> Self {
        Self { buffers: Vec::new(), gaps: BTreeMap::new(), end: RESERVED_BYTES }
    }

    /// The size of the workspace.
    pub fn bytes(&self) -> usize {
        self.end
    }

    /// A buffer with no users. Unless it is in the workspace, it lasts for ever.
    pub fn at(&mut self, address: Address, bytes: usize, writable: bool) -> Buffer {
        self.buffers.push(Entry { address, bytes, writable, users: 0, pins: 0 });
        Buffer(self.buffers.len() - 1)
    }

    /// A buffer in the workspace, with one user.
    pub fn allocate(&mut self, bytes: usize) -> Buffer {
        let needed = padded(bytes);
        let fitting = self.gaps.iter().find(|&(&start, &length)| length >= needed || start + length == self.end);
        let (start, length) = fitting.map_or((self.end, 0), |(&start, &length)| (start, length));
        self.gaps.remove(&start);
        if length > needed {
            self.gaps.insert(start + needed, length - needed);
        }
        self.end = self.end.max(start + needed);
        let buffer = self.at(Address::in_workspace(start), bytes, true);
        self.retain(buffer);
        buffer
    }

    pub fn address(&self, buffer: Buffer) -> Address {
        self.buffers[buffer.0].address
    }

    pub fn users(&self, buffer: Buffer) -> u32 {
        self.buffers[buffer.0].users
    }

    /// Whether a tensor of this size could be written over the whole of it.
    pub fn can_hold(&self, buffer: Buffer, bytes: usize) -> bool {
        self.buffers[buffer.0].writable && self.buffers[buffer.0].bytes == bytes
    }

    pub fn retain(&mut self, buffer: Buffer) {
        self.buffers[buffer.0].users += 1;
    }

    pub fn release(&mut self, buffer: Buffer) {
        self.buffers[buffer.0].users -= 1;
        self.free_if_idle(buffer);
    }

    pub fn pin(&mut self, buffer: Buffer) {
        self.buffers[buffer.0].pins += 1;
    }

    pub fn unpin(&mut self, buffer: Buffer) {
        self.buffers[buffer.0].pins -= 1;
        self.free_if_idle(buffer);
    }

    fn free_if_idle(&mut self, buffer: Buffer) {
        let entry = &self.buffers[buffer.0];
        if entry.users > 0 || entry.pins > 0 || entry.address.base != Base::Workspace {
            return;
        }
        let (mut start, mut length) = (entry.address.offset, padded(entry.bytes));
        length += self.gaps.remove(&(start + length)).unwrap_or(0);
        if let Some((&before, &gap)) =
            self.gaps.range(..start).next_back().filter(|&(&before, &gap)| before + gap == start)
        {
            (start, length) = (before, gap + length);
        }
        self.gaps.insert(start, length);
    }
}
