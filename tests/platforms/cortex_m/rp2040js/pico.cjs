// node pico.cjs FIRMWARE.uf2 boots a Pico in rp2040js, whose USBCDC enumerates it and opens its port.
// Each line of input and of output is a word, a space and some text: see __init__.py.
const { RP2040, USBCDC, ConsoleLogger, LogLevel } = require('rp2040js');

const chip = new RP2040();
const usb = chip.usbCtrl;
const hex = (bytes) => Buffer.from(bytes).toString('hex');
const tell = (kind, text) => require('fs').writeSync(1, `${kind} ${text}\n`);
const end = (why) => (tell('end', why), process.exit());
chip.logger = new ConsoleLogger(LogLevel.Error, true); // It throws at an unaligned word.

const uf2 = require('fs').readFileSync(process.argv[2]);
for (let at = 0; at < uf2.length; at += 512) {
  chip.flash.set(uf2.subarray(at + 32, at + 32 + uf2.readUInt32LE(at + 16)), uf2.readUInt32LE(at + 12) - 0x10000000);
}

// The package has no ROM. This one starts boot stage 2, and its function that looks up the others stops at once.
chip.sram.fill(0xa5).set(chip.flash.subarray(0, 256), 0x41f00);
chip.core.SP = chip.core.PC = 0x20041f00;
chip.bootrom[0x18 / 4] = 0x101;
chip.bootrom[0x100 / 4] = 0xbe00;
chip.onBreak = () => end(`ROM function ${Buffer.from(chip.core.registers.buffer, 4, 2)}`);
chip.peripherals[0x40058].onWatchdogTrigger = () => end('restart');

// rp2040js leaves a vector's Thumb bit in the PC, which spoils the jump tables of a handler.
const enter = chip.core.exceptionEntry.bind(chip.core);
chip.core.exceptionEntry = (number) => (enter(number), (chip.core.PC &= ~1));

const port = new USBCDC(usb);
port.onSerialData = (bytes) => tell('data', hex(bytes));
port.onDeviceConnected = () => tell('clocks', `${chip.clkSys / 1e6} ${chip.pllUsb.frequency / 1e6} ${usb.addrEndp}`);

// USBCDC makes only a few requests, and no model checks for DATA0 and DATA1. The rest of this host is ours.
let request = null;
const expectsData1 = [];
const [onRead, onWrite, onUpdate] = [usb.onEndpointRead, usb.onEndpointWrite, usb.DPRAMUpdated.bind(usb)];
usb.onEndpointWrite = (endpoint, bytes) => (request && endpoint === 0 ? tell('answer', hex(bytes)) : onWrite(endpoint, bytes));
usb.onEndpointRead = (endpoint, size) =>
  request && endpoint === 0 ? usb.endpointReadDone(0, request.subarray(8)) : onRead(endpoint, size);
const sendSetup = usb.sendSetupPacket.bind(usb);
usb.sendSetupPacket = (packet) => {
  expectsData1[0] = expectsData1[1] = true;
  if (packet[0] === 2 && packet[1] === 1) expectsData1[2 * (packet[4] & 15) + (packet[4] < 0x80)] = false;
  sendSetup(packet);
};
usb.DPRAMUpdated = (offset, value) => {
  const pipe = (offset - 0x80) / 4;
  if (pipe === 0 && value & 0x800 && usb.epStallArm & 1) tell('answer', 'stall');
  if (pipe >= 0 && pipe < 32 && value & 0x400) {
    if (!(value & 0x2000) === !!expectsData1[pipe]) end(`wrong toggle of pipe ${pipe}`);
    expectsData1[pipe] = !expectsData1[pipe];
  }
  onUpdate(offset, value);
};

const typed = [];
require('readline').createInterface({ input: process.stdin }).on('close', process.exit).on('line', (line) => {
  const bytes = Buffer.from(line.split(' ')[1], 'hex');
  if (line.startsWith('data')) typed.push(...bytes);
  else usb.sendSetupPacket((request = bytes).subarray(0, 8));
});

(function run() {
  while (typed.length && !port.txFIFO.full) port.sendSerialByte(typed.shift());
  for (let i = 0; i < 100000; i++) chip.clock.tick((chip.core.executeInstruction() * 1e9) / chip.clkSys);
  setImmediate(run);
})();
