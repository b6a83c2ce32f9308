/* QEMU's mps2-an500 has 4 MiB of each; these are the real board's sizes. Frames arrive in shared
   memory here, so the size of the board's two frame buffers is subtracted. */
MEMORY
{
  FLASH : ORIGIN = 0x00000000, LENGTH = 256K
  DTCM  : ORIGIN = 0x20000000, LENGTH = 128K
  RAM   : ORIGIN = 0x20100000, LENGTH = 512K - 150K
  SRAM  : ORIGIN = 0x20200000, LENGTH = 288K - 150K
}
