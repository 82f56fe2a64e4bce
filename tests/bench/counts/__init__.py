"""What a guest's work costs a KVM host in exits, faults and wake-ups, under Berth and QEMU."""
