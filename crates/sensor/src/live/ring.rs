//! A memory-mapped AF_PACKET ring (`TPACKET_V3`). The kernel fills blocks of packets and releases each to user space
//! whole.
#![expect(unsafe_code, reason = "the ring is memory shared with the kernel")]

use std::ffi::CString;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use flowwarden_common::time::{Micros, SECOND};
use flowwarden_flows::LinkType;
use socket2::{Domain, SockFilter, Socket, Type};

/// A multiple of every page size in use: 4, 16 and 64 KiB.
const BLOCK_BYTES: usize = 128 << 10;
/// A block that is not full is released after this timeout.
const BLOCK_TIMEOUT_MS: u32 = 50;
/// Enough of a packet for its headers and a first segment of payload.
const SNAP_LENGTH: u32 = 1600;

pub struct Ring {
    socket: Socket,
    memory: NonNull<u8>,
    block_count: usize,
    next_block: usize,
}

// SAFETY: the mapping belongs to this value alone and is tied to no thread.
unsafe impl Send for Ring {}

/// The interface index; 0 for `any`, and `None` if there is no such interface.
pub fn get_interface_index(name: &str) -> Option<u32> {
    let text = CString::new(name).ok()?;
    // SAFETY: `text` is a C string that outlives the call.
    let index = unsafe { libc::if_nametoindex(text.as_ptr()) };
    (index != 0 || name == "any").then_some(index)
}

fn check_result(result: libc::c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn set_option<T>(socket: &Socket, name: libc::c_int, value: &T) -> io::Result<()> {
    // SAFETY: the pointer and the length are those of `value`.
    check_result(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_PACKET, name, (&raw const *value).cast(), size_of::<T>() as _)
    })
}

/// # Safety
///
/// Every bit pattern must be a valid `T`.
unsafe fn get_option<T>(socket: &Socket, name: libc::c_int, value: &mut T) -> io::Result<()> {
    let mut length = size_of::<T>() as libc::socklen_t;
    // SAFETY: the pointer and the length are those of `value`.
    check_result(unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_PACKET, name, (&raw mut *value).cast(), &mut length)
    })
}

fn set_snap_length(socket: &Socket, length: u32) -> io::Result<()> {
    socket.attach_filter(&[SockFilter::new((libc::BPF_RET | libc::BPF_K) as u16, 0, 0, length)])
}

impl Ring {
    /// Opens `count` rings of about `bytes` bytes each on the interface `index`. Several form a fan-out group, in which
    /// the CPU that receives a packet chooses its ring.
    pub fn open_group(index: u32, count: u8, bytes: usize) -> io::Result<Vec<Self>> {
        let (mut rings, mut group_id) = (Vec::new(), None);
        for _ in 0..count {
            let ring = Self::new(bytes)?;
            ring.bind(index)?;
            if count > 1 {
                group_id = Some(ring.join_fanout(group_id)?);
            }
            // Until it has joined the group, a ring would get copies of the other rings' packets.
            set_snap_length(&ring.socket, SNAP_LENGTH)?;
            rings.push(ring);
        }
        Ok(rings)
    }

    /// Joins the group `id`, or creates one with an unused id. Returns the id.
    fn join_fanout(&self, id: Option<u16>) -> io::Result<u16> {
        let mode = libc::PACKET_FANOUT_CPU | if id.is_none() { libc::PACKET_FANOUT_FLAG_UNIQUEID } else { 0 };
        set_option(&self.socket, libc::PACKET_FANOUT, &(mode << 16 | u32::from(id.unwrap_or(0))))?;
        let mut membership = 0u32;
        // SAFETY: any bits are a valid integer.
        unsafe { get_option(&self.socket, libc::PACKET_FANOUT, &mut membership) }?;
        Ok(membership as u16)
    }

    /// Creates a ring that drops every packet.
    fn new(bytes: usize) -> io::Result<Self> {
        let socket = Socket::new(Domain::PACKET, Type::RAW, None)?;
        set_snap_length(&socket, 0)?;
        set_option(&socket, libc::PACKET_VERSION, &(libc::tpacket_versions::TPACKET_V3 as libc::c_int))?;
        let block_count = (bytes / BLOCK_BYTES).max(4);
        let request = libc::tpacket_req3 {
            tp_block_size: BLOCK_BYTES as u32,
            tp_block_nr: block_count as u32,
            tp_frame_size: 2048,
            tp_frame_nr: (block_count * (BLOCK_BYTES / 2048)) as u32,
            tp_retire_blk_tov: BLOCK_TIMEOUT_MS,
            tp_sizeof_priv: 0,
            tp_feature_req_word: 0,
        };
        set_option(&socket, libc::PACKET_RX_RING, &request)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: this makes a new mapping at an address of the kernel's choice, which disturbs no other.
        let memory = unsafe {
            libc::mmap(std::ptr::null_mut(), block_count * BLOCK_BYTES, access, libc::MAP_SHARED, socket.as_raw_fd(), 0)
        };
        let memory =
            NonNull::new(memory.cast()).filter(|_| memory != libc::MAP_FAILED).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { socket, memory, block_count, next_block: 0 })
    }

    /// Binds to the interface in promiscuous mode.
    fn bind(&self, index: u32) -> io::Result<()> {
        let address = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
            sll_ifindex: index as i32,
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 0,
            sll_addr: [0; 8],
        };
        // SAFETY: the pointer and the length are those of `address`.
        check_result(unsafe {
            libc::bind(self.socket.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as _)
        })?;
        let promiscuous = libc::packet_mreq {
            mr_ifindex: index as i32,
            mr_type: libc::PACKET_MR_PROMISC as u16,
            mr_alen: 0,
            mr_address: [0; 8],
        };
        if index == 0 { Ok(()) } else { set_option(&self.socket, libc::PACKET_ADD_MEMBERSHIP, &promiscuous) }
    }

    /// The number of its blocks.
    pub fn block_count(&self) -> usize {
        self.block_count
    }

    /// Waits until one of the rings has a block.
    pub fn wait_for_block<'a>(rings: impl Iterator<Item = &'a Self> + Clone, timeout: Duration) {
        let mut sockets: Vec<_> = rings
            .clone()
            .map(|ring| libc::pollfd { fd: ring.socket.as_raw_fd(), events: libc::POLLIN, revents: 0 })
            .collect();
        // SAFETY: the pointer and the length are those of `sockets`.
        unsafe { libc::poll(sockets.as_mut_ptr(), sockets.len() as _, timeout.as_millis() as _) };
        // A link that went down leaves a pending error, which would end every poll at once until it is cleared.
        rings
            .zip(sockets)
            .filter(|(_, socket)| socket.revents & libc::POLLERR != 0)
            .for_each(|(ring, _)| _ = ring.socket.take_error());
    }

    /// The packets that the kernel has dropped since the last call.
    pub fn take_drops(&self) -> u64 {
        let mut statistics = libc::tpacket_stats_v3 { tp_packets: 0, tp_drops: 0, tp_freeze_q_cnt: 0 };
        // SAFETY: this structure consists of integers.
        _ = unsafe { get_option(&self.socket, libc::PACKET_STATISTICS, &mut statistics) };
        statistics.tp_drops.into()
    }

    /// Passes each packet of the next block to `callback`: time, link type, captured bytes and wire length. Returns
    /// false if no block is ready.
    pub fn read_block(&mut self, mut callback: impl FnMut(Micros, LinkType, &[u8], u32)) -> bool {
        const STATUS_OFFSET: usize = std::mem::offset_of!(libc::tpacket_block_desc, hdr);
        // SAFETY: `next_block` is below `block_count`, so the block lies within the mapping.
        let start = unsafe { self.memory.as_ptr().add(self.next_block * BLOCK_BYTES) };
        // SAFETY: the status word is aligned and within the block, and both sides use it atomically.
        let status = unsafe { AtomicU32::from_ptr(start.add(STATUS_OFFSET).cast()) };
        if status.load(Ordering::Acquire) & libc::TP_STATUS_USER == 0 {
            return false;
        }
        // SAFETY: the kernel does not touch a released block until its status is reset.
        read_packets(unsafe { std::slice::from_raw_parts(start, BLOCK_BYTES) }, &mut callback);
        status.store(libc::TP_STATUS_KERNEL, Ordering::Release);
        self.next_block = (self.next_block + 1) % self.block_count;
        true
    }
}

/// Reads a `T` from the start of `bytes`; `None` if they are too few.
///
/// # Safety
///
/// Every bit pattern must be a valid `T`.
unsafe fn read_struct<T: Copy>(bytes: &[u8]) -> Option<T> {
    // SAFETY: the length is checked, the read is unaligned, and the caller guarantees that the value is valid.
    (bytes.len() >= size_of::<T>()).then(|| unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}

fn read_packets(block: &[u8], callback: &mut impl FnMut(Micros, LinkType, &[u8], u32)) -> Option<()> {
    const ADDRESS_OFFSET: usize = size_of::<libc::tpacket3_hdr>().next_multiple_of(libc::TPACKET_ALIGNMENT);
    // SAFETY: this structure consists of integers.
    let header: libc::tpacket_hdr_v1 =
        unsafe { read_struct(&block[std::mem::offset_of!(libc::tpacket_block_desc, hdr)..]) }?;
    let mut rest = block.get(header.offset_to_first_pkt as usize..)?;
    for _ in 0..header.num_pkts {
        // SAFETY: both structures consist of integers.
        let (packet, address): (libc::tpacket3_hdr, libc::sockaddr_ll) =
            unsafe { (read_struct(rest)?, read_struct(rest.get(ADDRESS_OFFSET..)?)?) };
        let (link, from) = match address.sll_hatype {
            libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK => (LinkType::Ethernet, packet.tp_mac),
            libc::ARPHRD_IEEE80211_RADIOTAP => (LinkType::Radiotap, packet.tp_mac),
            _ => (LinkType::RawIp, packet.tp_net),
        };
        let bytes = rest.get(from.into()..usize::from(packet.tp_mac) + packet.tp_snaplen as usize).unwrap_or_default();
        // The loopback interface shows each packet as it leaves and again as it arrives.
        if address.sll_hatype != libc::ARPHRD_LOOPBACK || address.sll_pkttype != libc::PACKET_OUTGOING {
            let time = Micros::from(packet.tp_sec) * SECOND + Micros::from(packet.tp_nsec / 1000);
            callback(time, link, bytes, packet.tp_len.saturating_sub(from.saturating_sub(packet.tp_mac).into()));
        }
        rest = rest.get(packet.tp_next_offset as usize..)?;
    }
    Some(())
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and nothing borrows from it any more.
        unsafe { libc::munmap(self.memory.as_ptr().cast(), self.block_count * BLOCK_BYTES) };
    }
}

#[cfg(test)]
mod tests {
    /// The kernel refuses a block that is no multiple of its page, and a Raspberry Pi 5 has pages of 16 KiB.
    #[test]
    fn blocks_suit_every_page_size() {
        assert_eq!([4, 16, 64].map(|kib| super::BLOCK_BYTES % (kib << 10)), [0; 3]);
    }
}
