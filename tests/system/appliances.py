"""Descriptions of VMs, in the forms that VirtualBox and VMware write."""

VBOX = """<?xml version="1.0"?>
<VirtualBox xmlns="http://www.virtualbox.org/" version="1.19-windows">
  <Machine uuid="{{9ac6776d-0000-4150-bbda-5dd4352c29ef}}" name="Old &#xFC; VM (2)"
      OSType="{system}">
    <MediaRegistry>
      <HardDisks>{registry}</HardDisks>
      <DVDImages>
        <Image uuid="{{11111111-0000-0000-0000-000000000000}}" location="{iso}"/>
      </DVDImages>
    </MediaRegistry>
    <Snapshot uuid="{{22222222-0000-0000-0000-000000000000}}" name="before">
      <Hardware><Memory RAMSize="9999"/></Hardware>
    </Snapshot>
    <Hardware>
      <Memory RAMSize="160"/>
      <Network>
        <Adapter slot="1" enabled="true" MACAddress="080027AE8A52" type="82540EM">
          <DisabledModes><NAT/></DisabledModes>
          <InternalNetwork name="intnet"/>
        </Adapter>
        <Adapter slot="0" enabled="true" MACAddress="080027CFC2BC" type="82540EM">
          <NAT><Forwarding name="web" proto="1" hostport="{port}" guestport="80"/></NAT>
        </Adapter>
      </Network>
      <AudioAdapter driver="DirectSound" enabled="true"/>
      <SharedFolders><SharedFolder name="all" hostPath="/" writable="true"/></SharedFolders>
      <StorageControllers>
        <StorageController name="NV" type="NVMe">{more}</StorageController>
        <StorageController name="IDE" type="PIIX4">
          <AttachedDevice type="DVD" port="1" device="0">
            <Image uuid="{{11111111-0000-0000-0000-000000000000}}"/>
          </AttachedDevice>
          <AttachedDevice type="HardDisk" port="0" device="0">
            <Image uuid="{{{boot}}}"/>
          </AttachedDevice>
        </StorageController>
      </StorageControllers>
      <CPU count="2"/>
    </Hardware>
  </Machine>
</VirtualBox>
"""

OVF = """<?xml version="1.0" encoding="UTF-8"?>
<Envelope xmlns="http://schemas.dmtf.org/ovf/envelope/2" xmlns:ovf="urn:o" xmlns:rasd="urn:r"
    xmlns:sasd="urn:s" xmlns:epasd="urn:e" xmlns:vmw="urn:v">
  <References><File ovf:id="f" ovf:href="{href}"/></References>
  <DiskSection>
    <Disk ovf:diskId="blank" ovf:capacity="3" ovf:capacityAllocationUnits="byte * 2^30"/>
    <Disk ovf:diskId="root" ovf:fileRef="f" ovf:capacity="8388608"/>
  </DiskSection>
  <DeploymentOptionSection>
    <Configuration ovf:id="large"/><Configuration ovf:id="small" ovf:default="true"/>
  </DeploymentOptionSection>
  <VirtualSystem ovf:id="router">
    <OperatingSystemSection ovf:id="101" vmw:osType="otherLinux64Guest"/>
    <VirtualHardwareSection>
      <Item ovf:configuration="small tiny">
        <rasd:ResourceType>3</rasd:ResourceType><rasd:VirtualQuantity>2</rasd:VirtualQuantity>
      </Item>
      <Item ovf:configuration="large">
        <rasd:ResourceType>3</rasd:ResourceType><rasd:VirtualQuantity>8</rasd:VirtualQuantity>
      </Item>
      <Item>
        <rasd:AllocationUnits>byte * 2^20</rasd:AllocationUnits>
        <rasd:ResourceType>4</rasd:ResourceType><rasd:VirtualQuantity> 192 </rasd:VirtualQuantity>
      </Item>
      <Item>
        <rasd:InstanceID>5</rasd:InstanceID>
        <rasd:ResourceSubType>VirtualSCSI</rasd:ResourceSubType><rasd:ResourceType>6</rasd:ResourceType>
      </Item>
      <Item><rasd:ElementName>USB</rasd:ElementName><rasd:ResourceType>23</rasd:ResourceType></Item>
      <StorageItem>
        <sasd:AddressOnParent>1</sasd:AddressOnParent><sasd:HostResource>ovf:/disk/blank</sasd:HostResource>
        <sasd:Parent>5</sasd:Parent><sasd:ResourceType>17</sasd:ResourceType>
      </StorageItem>
      <StorageItem>
        <sasd:AddressOnParent>0</sasd:AddressOnParent><sasd:HostResource>/disk/root</sasd:HostResource>
        <sasd:Parent>5</sasd:Parent><sasd:ResourceType>17</sasd:ResourceType>
      </StorageItem>
      <EthernetPortItem>
        <epasd:Address>00:50:56:AA:BB:CC</epasd:Address>
        <epasd:Connection>VM Network</epasd:Connection>
        <epasd:ResourceSubType>VmxNet3</epasd:ResourceSubType><epasd:ResourceType>10</epasd:ResourceType>
      </EthernetPortItem>
      <vmw:Config ovf:required="false" vmw:key="firmware" vmw:value="efi"/>
    </VirtualHardwareSection>
  </VirtualSystem>
</Envelope>
"""
