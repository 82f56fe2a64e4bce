# Copies of a VM whose server is already running. A drain moves each copy, with its memory, to
# another client. See docs/fleets.md.

variable "vm" {
  type        = string
  description = "The VM to copy, as oci://HOST/REPOSITORY:TAG"
}

variable "drained" {
  type        = string
  description = "A repository for copies that are on the move, as oci://HOST/REPOSITORY"
}

variable "count" {
  type    = number
  default = 3
}

variable "port" {
  type        = number
  description = "The guest's port"
  default     = 80
}

variable "memory" {
  type        = number
  description = "In MiB: the VM's memory and an eighth more, but at least 96 more"
  default     = 384
}

job "berth-service" {
  group "vm" {
    count = var.count

    network {
      port "main" {}
    }

    service {
      name     = "berth-service"
      provider = "nomad"
      port     = "main"
    }

    # The next task must not start until the last has pushed its VM. Nomad waits for that only if
    # the task has a disk to hand over.
    ephemeral_disk {
      migrate = true
    }

    migrate {
      health_check     = "task_states"
      min_healthy_time = "1s"
    }

    task "vm" {
      driver       = "raw_exec"
      kill_signal  = "SIGTERM"
      kill_timeout = "10m" # the client's max_kill_timeout caps it

      config {
        command = "berth"
        args = [
          "run", "--standalone",
          "--publish", "${NOMAD_ADDR_main}:${var.port}",
          "--drain-to", "${var.drained}:${NOMAD_ALLOC_INDEX}",
          var.vm,
        ]
      }

      resources {
        memory = var.memory
      }
    }
  }
}
